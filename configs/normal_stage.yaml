# Fine-tune a paper bundle's weights with normal images, and calibrate a threshold on the normal validation images.
max_false_positive_rate: 0.2  # the expected fraction of normal images with a finding, at most, in each data set
presence_weight: 0.2  # of a segmenter's image-level loss
finetune: true
include_normal: true
strong_augmentation: true
max_epochs: 30
val_interval: 5
learning_rate: {_target_: sonolesion.training.get_finetune_rate, bundle_root: "@bundle_root"}  # half the default
lr_schedule: cosine
patience: null

normal_stage: {_target_: sonolesion.training.normal_stage.NormalStage, run: "@training_run", loss: "@loss",
  presence_weight: "@presence_weight", max_false_positive_rate: "@max_false_positive_rate"}
train#trainer#loss_function: $@normal_stage.loss
validate#evaluator#inferer: $@normal_stage.inferer
validate#evaluator#key_val_metric: $@normal_stage.metrics
validate#evaluator#val_handlers: $@normal_stage.handlers
