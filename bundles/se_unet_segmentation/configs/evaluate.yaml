# Score SE U-Net on the images that its weights have not seen, along the path in inference.yaml.
dataset_dir: null  # a data set, or a list of them
output_dir: null  # gets per_image.csv, summary.json and overlays.png
checkpoint: null  # RUN/model.pt; this bundle ships no weights
fold: null  # the run's own; any other is refused
skip_bad_files: false  # true exits without an error although some files could not be scored
device: auto  # CUDA where there is one; or cpu, cuda:1
batch_size: 8

imports:
  - $from sonolesion import workflows
bundle_root: $workflows.bundle_root('se_unet_segmentation')

path: {_target_: sonolesion.workflows.InferencePipeline, bundle_root: "@bundle_root", checkpoint: "@checkpoint", device: "@device"}
network_def: $@path['network_def']
network: $@path['network']
preprocessing: $@path['preprocessing']
inferer: $@path['inferer']
postprocessing: $@path['postprocessing']

jobs:
  _target_: sonolesion.workflows.EvaluationRun
  dataset_dir: "@dataset_dir"
  output_dir: "@output_dir"
  weights: $@path['weights']
  fold: "@fold"
  skip_bad_files: "@skip_bad_files"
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

evaluation: &steps
  - $workflows.initialize_run('evaluate')
  - $@evaluator.run()
  - $@jobs.finish()
run: *steps
