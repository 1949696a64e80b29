# Train the default model. "" lists the shared settings: see docs/training.md.
"": {dataset_dir, output_dir, checkpoint, finetune, fold, hold_out, seed, grouped, split_file, skip_bad_files,
  mask_labels, max_minutes, patience, device, amp, num_workers}
image_size: {default: 196}  # of the pass over the whole image; best a multiple of 14
zoom_size: {default: 126, min: 14, scope: model, description: Input size of the second pass}
depth: {default: 10, min: 1, max: 12, scope: model, description: The number of encoder blocks}
variant: {default: small, choices: [small, base], scope: model, description: The size of the DINOv2 encoder}
teacher: {default: null, type: path, description: A checkpoint of this bundle to distill from}
other_organ_dir: {default: null, type: paths, scope: session, description: Scans of other organs; they train is_breast}
pretrained: {default: true, description: Initialize the encoder with DINOv2 weights (downloaded once)}
frozen_blocks: {default: 3, min: 0, description: The number of leading blocks that are not trained}
max_epochs: 40
batch_size: 8
learning_rate: 0.0008  # of the decoder; the last block gets an eighth of it, and earlier blocks less
lr_schedule: cosine
val_interval: 3
include_normal: true
strong_augmentation: true  # false leaves only mirroring

loss: {_target_: sonolesion.engines.ZoomLoss}
optimizer: {_target_: sonolesion.training.default_model.build_layerwise_adamw, network: "@network",
  learning_rate: $@settings.learning_rate, frozen_blocks: $@settings.frozen_blocks}

bundle_root: {_target_: sonolesion.bundle.find_bundle_root, name: breast_lesion_segmentation}
settings: {_target_: sonolesion.bundle.TrainingSettings.load, bundle_root: "@bundle_root", dataset_dir: "@dataset_dir",
  output_dir: "@output_dir", checkpoint: "@checkpoint", finetune: "@finetune", fold: "@fold", hold_out: "@hold_out",
  seed: "@seed", grouped: "@grouped", split_file: "@split_file", skip_bad_files: "@skip_bad_files",
  mask_labels: "@mask_labels", max_minutes: "@max_minutes", patience: "@patience", device: "@device", amp: "@amp",
  num_workers: "@num_workers", image_size: "@image_size", zoom_size: "@zoom_size", depth: "@depth",
  variant: "@variant", teacher: "@teacher", other_organ_dir: "@other_organ_dir",
  pretrained: "@pretrained", frozen_blocks: "@frozen_blocks", max_epochs: "@max_epochs", batch_size: "@batch_size",
  learning_rate: "@learning_rate", lr_schedule: "@lr_schedule", val_interval: "@val_interval",
  include_normal: "@include_normal", strong_augmentation: "@strong_augmentation"}
training_run: {_target_: sonolesion.training.TrainingRun, settings: "@settings", pretrained: $@settings.pretrained}
network_def: $@training_run.network
network: "@network_def"
train:
  dataset: {_target_: sonolesion.training.default_model.IndexDataset, run: "@training_run"}
  inferer: {_target_: sonolesion.engines.ZoomTrainingInferer, image_size: $@settings.image_size, zoom_size: $@settings.zoom_size,
    teacher: {_target_: sonolesion.training.default_model.load_teacher, run: "@training_run", checkpoint: $@settings.teacher}}
  handlers: []
  trainer: {_target_: sonolesion.training.build_trainer, run: "@training_run", max_epochs: $@settings.max_epochs,
    dataset: "@train#dataset", inferer: "@train#inferer", loss_function: "@loss", optimizer: "@optimizer",
    train_handlers: "@train#handlers", validator: "@validate#evaluator", max_gradient_norm: 1.0,
    prepare_batch: {_target_: sonolesion.training.default_model.build_prepare_batch, run: "@training_run",
      other_organ_dir: $@settings.other_organ_dir}}
validate:
  dataset: {_target_: sonolesion.training.build_validation_dataset, run: "@training_run"}
  key_metric: {dice: {_target_: sonolesion.engines.ValidationDice}}
  handlers: [{_target_: sonolesion.engines.CalibrationHandler, network: "@network",
    fit_malignancy: $@training_run.data.has_both_diagnoses}]
  evaluator: {_target_: sonolesion.training.build_validator, run: "@training_run", dataset: "@validate#dataset",
    val_handlers: "@validate#handlers", key_val_metric: "@validate#key_metric"}
training: &steps [{_target_: sonolesion.bundle.start_run}, $@settings.require_paths(), $@train#trainer.run()]
run: *steps
