# Train SK-U-Net as Byra et al. 2020 did. Override any setting on the command line: --max_epochs 50
dataset_dir: null  # a data set, or a list of them
output_dir: null  # the run's folder; an unfinished run in it is resumed
fold: 0  # which of the five folds is kept for evaluation
hold_out: true  # false keeps no fold back, to learn from every patient; two are then enough
seed: 0  # of the split, the first weights and the augmentation
include_normal: false  # also train on images without a lesion
grouped: true  # false splits by image, which leaks: only for measuring that leak
split_file: null  # a saved split.json to use in place of a new split
skip_bad_files: false  # go on without the files that `sonolesion check` names
checkpoint: null  # weights to start from
finetune: false  # with no checkpoint, start from the shipped weights

image_size: 224  # the tissue is resized to this square
widths: [16, 32, 64, 128, 256]  # channels of each level
selective: true  # false gives the paper's baseline, a plain U-Net

max_epochs: 200
max_minutes: null  # a limit on the time, beside the one on epochs
batch_size: 12
learning_rate: 0.001
lr_schedule: plateau  # constant, plateau, step or cosine
patience: 11  # stop after this many validations without a gain; null never does
val_interval: 1  # epochs between validations
strong_augmentation: false  # add zoom, tilt and gain to the paper's augmentation

device: auto  # CUDA where there is one; or cpu, cuda:1
amp: true  # mixed precision on CUDA, and on a processor that has bfloat16
num_workers: 0  # processes that augment; a few keep a GPU busy

imports:
  - $from sonolesion import workflows
bundle_root: $workflows.bundle_root('skunet_segmentation')

path:
  _target_: sonolesion.workflows.TrainingPipeline
  bundle_root: "@bundle_root"
  device: "@device"
  checkpoint: "@checkpoint"
  finetune: "@finetune"
  settings: {image_size: "@image_size", widths: "@widths", selective: "@selective"}
network_def: $@path['network_def']
network: "@network_def"
loss: {_target_: DiceLoss, sigmoid: true}
optimizer: {_target_: torch.optim.Adam, params: $@network.parameters(), lr: "@learning_rate", fused: true}
augmentation:
  - {_target_: RandFlipd, keys: [image, label], prob: 0.5, spatial_axis: 1}
  - {_target_: sonolesion.workflows.build_scanner_augmentation, enabled: "@strong_augmentation"}
  - _target_: OneOf
    transforms:
      - {_target_: RandGaussianNoised, keys: image, prob: 0.5, std: 0.03}
      - {_target_: RandGaussianSmoothd, keys: image, prob: 0.5, sigma_x: [0.25, 1.0], sigma_y: [0.25, 1.0]}

# The wiring, which is the same in every segmentation bundle.
run_folder: {_target_: sonolesion.workflows.RunDirectory, output_dir: "@output_dir", model_settings: $@path.settings}
data:
  _target_: sonolesion.workflows.TrainingData
  _requires_: "@run_folder"
  dataset_dir: "@dataset_dir"
  fold: "@fold"
  hold_out: "@hold_out"
  seed: "@seed"
  include_normal: "@include_normal"
  grouped: "@grouped"
  split_file: "@split_file"
  skip_bad_files: "@skip_bad_files"
  inherited: $@path.inherited

train:
  dataset:
    _target_: sonolesion.workflows.build_cached_dataset
    data: $@data.train
    preprocessing: $@path['preprocessing']
    augmentation: "@augmentation"
  inferer: {_target_: SimpleInferer}
  handlers:
    - {_target_: ValidationHandler, validator: "@validate#evaluator", interval: "@val_interval"}
    - _target_: sonolesion.engines.TrainingScheduleHandler
      optimizer: "@optimizer"
      validator: "@validate#evaluator"
      schedule: "@lr_schedule"
      patience: "@patience"
      max_minutes: "@max_minutes"
    - _target_: sonolesion.workflows.RunRecorder
      folder: "@run_folder"
      split: $@data.split
      validator: "@validate#evaluator"
      pacing: "@train#handlers#1"
  trainer:
    _target_: sonolesion.training.trainer.SeededTrainer
    device: $workflows.select_device(@device)
    max_epochs: "@max_epochs"
    dataset: "@train#dataset"
    batch_size: "@batch_size"
    network: "@network"
    inferer: "@train#inferer"
    loss_function: "@loss"
    optimizer: "@optimizer"
    train_handlers: "@train#handlers"
    num_workers: "@num_workers"
    amp: "@amp"
    seed: "@seed"

validate:
  dataset: {_target_: sonolesion.workflows.build_cached_dataset, data: $@data.validation, preprocessing: "$@path['preprocessing']"}
  key_metric:
    dice: {_target_: sonolesion.engines.build_validation_dice}
  handlers: []
  evaluator:
    _target_: sonolesion.engines.PipelineEvaluator
    device: $workflows.select_device(@device)
    dataset: "@validate#dataset"
    network: "@network"
    inferer: $@path['inferer']
    postprocessing: $@path['postprocessing']
    key_val_metric: "@validate#key_metric"
    val_handlers: "@validate#handlers"

training: &steps
  - $workflows.initialize_run('train')
  - $@train#trainer.run()
run: *steps
