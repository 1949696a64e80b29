# Train R2AttU-Net, after Wang and Yao 2022. "" lists the shared settings: see docs/training.md.
"": {dataset_dir, output_dir, checkpoint, finetune, fold, hold_out, seed, grouped, split_file, skip_bad_files,
  mask_labels, include_normal, strong_augmentation, max_minutes, patience, val_interval, device, amp, num_workers}
image_size: {default: 224}
widths: {default: [16, 32, 64, 128, 256], min: 1, scope: model, description: Channels of each level}
recurrent: {default: true, scope: model, description: False gives Attention U-Net}
attention: {default: true, scope: model, description: False gives R2U-Net}
enhancement: {default: clahe, legacy_default: none, choices: [none, clahe], scope: model, description: CLAHE with diffusion}
max_epochs: 150
batch_size: 12
learning_rate: 0.001
lr_schedule: cosine
loss_name: {default: both, choices: [dice, cross_entropy, both], description: The segmentation loss}

loss: {_target_: sonolesion.engines.build_segmentation_loss, name: $@settings.loss_name}
optimizer: {_target_: torch.optim.Adam, params: $@network.parameters(), lr: $@settings.learning_rate, fused: true}
augmentation:
  - {_target_: RandFlipd, keys: [image, label], prob: 0.5, spatial_axis: 1}
  - {_target_: sonolesion.training.build_scanner_augmentation, enabled: $@settings.strong_augmentation}

bundle_root: {_target_: sonolesion.bundle.find_bundle_root, name: r2attunet_segmentation}
settings: {_target_: sonolesion.bundle.TrainingSettings.load, bundle_root: "@bundle_root", dataset_dir: "@dataset_dir",
  output_dir: "@output_dir", checkpoint: "@checkpoint", finetune: "@finetune", fold: "@fold", hold_out: "@hold_out",
  seed: "@seed", grouped: "@grouped", split_file: "@split_file", skip_bad_files: "@skip_bad_files",
  mask_labels: "@mask_labels", include_normal: "@include_normal", strong_augmentation: "@strong_augmentation",
  max_minutes: "@max_minutes", patience: "@patience", val_interval: "@val_interval", device: "@device", amp: "@amp",
  num_workers: "@num_workers", image_size: "@image_size", widths: "@widths", recurrent: "@recurrent",
  attention: "@attention", max_epochs: "@max_epochs", batch_size: "@batch_size", learning_rate: "@learning_rate",
  lr_schedule: "@lr_schedule", loss_name: "@loss_name", enhancement: "@enhancement"}
training_run: {_target_: sonolesion.training.TrainingRun, settings: "@settings"}
network_def: $@training_run.network
network: "@network_def"
train:
  dataset: {_target_: sonolesion.training.build_training_dataset, run: "@training_run", augmentation: "@augmentation"}
  inferer: {_target_: SimpleInferer}
  handlers: []
  trainer: {_target_: sonolesion.training.build_trainer, run: "@training_run", max_epochs: $@settings.max_epochs,
    dataset: "@train#dataset", inferer: "@train#inferer", loss_function: "@loss", optimizer: "@optimizer",
    train_handlers: "@train#handlers", validator: "@validate#evaluator"}
validate:
  dataset: {_target_: sonolesion.training.build_validation_dataset, run: "@training_run"}
  handlers: []
  evaluator: {_target_: sonolesion.training.build_validator, run: "@training_run", dataset: "@validate#dataset",
    val_handlers: "@validate#handlers"}
training: &steps [{_target_: sonolesion.bundle.start_run}, $@settings.require_paths(), $@train#trainer.run()]
run: *steps
