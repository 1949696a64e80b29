# Train SBE and FCOS, after Wang and Yao 2022. "" lists the shared settings: see docs/training.md.
"": {dataset_dir, output_dir, checkpoint, finetune, fold, hold_out, seed, grouped, split_file, skip_bad_files,
  mask_labels, include_normal, strong_augmentation, max_minutes, patience, val_interval, device, amp, num_workers}
image_size: {default: 224}
enhancement: {default: sbe, choices: [none, clahe, sbe], scope: model, description: CLAHE with diffusion; sbe adds the segmenter}
sbe_image: {default: original, legacy_default: filtered, choices: [original, filtered], scope: model,
  description: The image that SBE multiplies}
encoder: {default: resnet50.tv_in1k, scope: model, description: A timm model name}
width: {default: 256, min: 1, scope: model, description: Channels of the pyramid and the heads}
head_depth: {default: 4, min: 0, scope: model, description: Convolutions in each head}
segmenter_widths: {default: [16, 32, 64, 128, 256], min: 1, scope: model, description: Channels of each level}
recurrent: {default: true, scope: model, description: False makes the segmenter an Attention U-Net}
attention: {default: true, scope: model, description: False makes the segmenter an R2U-Net}
pretrained: {default: true, description: Initialize the encoder with ImageNet weights (downloaded once)}
segmenter_dataset_dir: {default: null, type: paths, scope: session, description: Null uses a third of the patients}
segmenter_epochs: {default: 100, min: 1, description: Limited by max_epochs and a quarter of max_minutes}
segmenter_learning_rate: {default: 0.001, above: 0, description: The segmenter's peak learning rate}
max_epochs: 300
batch_size: 8
learning_rate: 0.0002
lr_schedule: cosine

loss: {_target_: sonolesion.engines.SumOfLosses}
optimizer: {_target_: torch.optim.Adam, params: $@network.parameters(), lr: $@settings.learning_rate, fused: true}
augmentation:
  - {_target_: RandFlipd, keys: [image, label], prob: 0.5, spatial_axis: 1}
  - {_target_: sonolesion.training.build_scanner_augmentation, enabled: $@settings.strong_augmentation}

bundle_root: {_target_: sonolesion.bundle.find_bundle_root, name: sbe_fcos_detection}
settings: {_target_: sonolesion.bundle.TrainingSettings.load, bundle_root: "@bundle_root", dataset_dir: "@dataset_dir",
  output_dir: "@output_dir", checkpoint: "@checkpoint", finetune: "@finetune", fold: "@fold", hold_out: "@hold_out",
  seed: "@seed", grouped: "@grouped", split_file: "@split_file", skip_bad_files: "@skip_bad_files",
  mask_labels: "@mask_labels", include_normal: "@include_normal", strong_augmentation: "@strong_augmentation",
  max_minutes: "@max_minutes", patience: "@patience", val_interval: "@val_interval", device: "@device", amp: "@amp",
  num_workers: "@num_workers", image_size: "@image_size", enhancement: "@enhancement", encoder: "@encoder",
  width: "@width", head_depth: "@head_depth", segmenter_widths: "@segmenter_widths", recurrent: "@recurrent",
  attention: "@attention", pretrained: "@pretrained", segmenter_dataset_dir: "@segmenter_dataset_dir",
  segmenter_epochs: "@segmenter_epochs", segmenter_learning_rate: "@segmenter_learning_rate", max_epochs: "@max_epochs",
  batch_size: "@batch_size", learning_rate: "@learning_rate", lr_schedule: "@lr_schedule", sbe_image: "@sbe_image"}
training_run: {_target_: sonolesion.training.TwoStageTrainingRun, settings: "@settings",
  pretrained: $@settings.pretrained, segmenter_dataset_dir: $@settings.segmenter_dataset_dir}
network_def: $@training_run.network
network: "@network_def"
train:
  dataset: {_target_: sonolesion.training.build_training_dataset, run: "@training_run",
    augmentation: [{_target_: Compose, transforms: "@augmentation"}, {_target_: sonolesion.engines.BoxTargetsd}]}
  inferer: {_target_: SimpleInferer}
  handlers: []
  trainer: {_target_: sonolesion.training.build_trainer, run: "@training_run", max_epochs: $@settings.max_epochs,
    dataset: "@train#dataset", inferer: "@train#inferer", loss_function: "@loss", optimizer: "@optimizer",
    train_handlers: "@train#handlers", validator: "@validate#evaluator",
    prepare_batch: {_target_: PrepareBatchExtraInput, extra_keys: label}}
validate:
  dataset: {_target_: sonolesion.training.build_validation_dataset, run: "@training_run"}
  key_metric: {map50: {_target_: sonolesion.engines.ValidationMap}}
  handlers: [{_target_: sonolesion.engines.ScoreThresholdHandler, threshold: $@network.score_threshold,
    metric: "@validate#key_metric#map50"}]
  evaluator: {_target_: sonolesion.training.build_validator, run: "@training_run", dataset: "@validate#dataset",
    val_handlers: "@validate#handlers", key_val_metric: "@validate#key_metric"}
training: &steps [{_target_: sonolesion.bundle.start_run}, $@settings.require_paths(),
  "$@training_run.train_segmenter(@augmentation, @settings.segmenter_epochs, @settings.segmenter_learning_rate)",
  $@train#trainer.run()]
run: *steps
