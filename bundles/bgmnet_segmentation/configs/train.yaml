# Train BGM-Net, after Wu et al. 2021. "" lists the shared settings: see docs/training.md.
"": {dataset_dir, output_dir, checkpoint, finetune, fold, hold_out, seed, grouped, split_file, skip_bad_files,
  mask_labels, include_normal, strong_augmentation, max_minutes, patience, val_interval, device, amp, num_workers}
image_size: {default: 416}  # of the fine pass; the coarse pass is 320/416 of it
encoder: {default: densenet121.tv_in1k, scope: model, description: A timm model name}
width: {default: 128, min: 1, scope: model, description: Channels of the pyramid}
boundary: {default: true, scope: model, description: False omits the BGFE modules}
multiscale: {default: true, scope: model, description: False omits the coarse pass}
pretrained: {default: true, description: Initialize the encoder with ImageNet weights (downloaded once)}
max_epochs: 180  # the paper's 10,000 iterations, on BUSI's training images
batch_size: 8
learning_rate: 0.0001
lr_schedule: step

loss: {_target_: sonolesion.engines.BoundaryGuidedLoss, lesion_map_count: $@network.lesion_map_count}
optimizer: {_target_: torch.optim.Adam, params: $@network.parameters(), lr: $@settings.learning_rate, fused: true}
augmentation:
  - {_target_: RandFlipd, keys: [image, label], prob: 0.5, spatial_axis: 1}
  - {_target_: sonolesion.training.affine.RandWarpd, prob: 0.8, max_rotation: 0.26, scale_range: [0.8, 1],
    max_translation: [10, 10]}
  - {_target_: sonolesion.training.build_scanner_augmentation, enabled: $@settings.strong_augmentation}
  - {_target_: sonolesion.transforms.MaskToBoundaryd, keys: label, new_keys: edge}
  - {_target_: ConcatItemsd, keys: [label, edge], name: label}

bundle_root: {_target_: sonolesion.bundle.find_bundle_root, name: bgmnet_segmentation}
settings: {_target_: sonolesion.bundle.TrainingSettings.load, bundle_root: "@bundle_root", dataset_dir: "@dataset_dir",
  output_dir: "@output_dir", checkpoint: "@checkpoint", finetune: "@finetune", fold: "@fold", hold_out: "@hold_out",
  seed: "@seed", grouped: "@grouped", split_file: "@split_file", skip_bad_files: "@skip_bad_files",
  mask_labels: "@mask_labels", include_normal: "@include_normal", strong_augmentation: "@strong_augmentation",
  max_minutes: "@max_minutes", patience: "@patience", val_interval: "@val_interval", device: "@device", amp: "@amp",
  num_workers: "@num_workers", image_size: "@image_size", encoder: "@encoder", width: "@width", boundary: "@boundary",
  multiscale: "@multiscale", pretrained: "@pretrained", max_epochs: "@max_epochs", batch_size: "@batch_size",
  learning_rate: "@learning_rate", lr_schedule: "@lr_schedule"}
training_run: {_target_: sonolesion.training.TrainingRun, settings: "@settings", pretrained: $@settings.pretrained}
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
