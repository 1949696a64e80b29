# Find and classify lesions with SBE and FCOS. Override any setting on the command line: --batch_size 32
dataset_dir: null  # a folder of scans, a file, or a list of these
output_dir: null  # gets findings.json, findings.csv and the formats below
checkpoint: null  # RUN/model.pt; this bundle ships no weights
device: auto  # CUDA where there is one; or cpu, cuda:1
batch_size: 8
formats: png,html  # any of png, nifti, seg, sr and html
spacing_mm: null  # the pixel size, or x,y, for files that have no calibration
threshold: null  # the least confidence to report, from 0 to 1; null takes the one chosen in validation

imports:
  - $from sonolesion import workflows
bundle_root: $workflows.bundle_root('sbe_fcos_detection')

# The weights bring the settings that they were trained with.
weights: {_target_: sonolesion.workflows.Checkpoint, bundle_root: "@bundle_root", checkpoint: "@checkpoint"}
image_size: $@weights.setting('image_size')
enhancement: $@weights.setting('enhancement')
encoder: $@weights.setting('encoder')
width: $@weights.setting('width')
head_depth: $@weights.setting('head_depth')
segmenter_widths: $@weights.setting('segmenter_widths')
recurrent: $@weights.setting('recurrent')
attention: $@weights.setting('attention')

# The path from scan to findings. Training and evaluation borrow it from here.
network_def:
  _target_: sonolesion.networks.SBEFCOS
  size: "@image_size"
  enhancement: "@enhancement"
  encoder: "@encoder"
  width: "@width"
  head_depth: "@head_depth"
  segmenter_widths: "@segmenter_widths"
  recurrent: "@recurrent"
  attention: "@attention"
network: $@weights.load(@network_def, @device)
preprocessing:
  _target_: Compose
  transforms:
    - {_target_: sonolesion.scans.views.LoadTissued}
    - {_target_: sonolesion.transforms.SmoothResized, keys: image, size: "@image_size"}
    - {_target_: sonolesion.transforms.SmoothResized, keys: label, size: "@image_size", binary: true, allow_missing_keys: true}
    - {_target_: sonolesion.workflows.build_contrast_enhancement, enhancement: "@enhancement"}
inferer: {_target_: SimpleInferer}
postprocessing:
  _target_: Compose
  transforms:
    - {_target_: sonolesion.engines.FindBoxesd, threshold: $@network.score_threshold, min_confidence: "@threshold"}

jobs:
  _target_: sonolesion.workflows.InferenceRun
  dataset_dir: "@dataset_dir"
  output_dir: "@output_dir"
  model: $@weights.model_info
  config: $workflows.get_running_config()
  formats: "@formats"
  spacing_mm: "@spacing_mm"
dataset: {_target_: sonolesion.inference.stream.ViewStream, data: "@jobs", transform: "@preprocessing"}
handlers:
  - {_target_: sonolesion.inference.stream.FrameGatherHandler}
evaluator:
  _target_: sonolesion.engines.PipelineEvaluator
  device: $workflows.select_device(@device)
  network: "@network"
  dataset: "@dataset"
  batch_size: "@batch_size"
  inferer: "@inferer"
  postprocessing: "@postprocessing"
  val_handlers: "@handlers"

inference: &steps
  - $workflows.initialize_run('inference')
  - $@evaluator.run()
  - $@jobs.finish()
run: *steps
