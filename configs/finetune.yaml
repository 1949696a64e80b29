# Continue from the shipped weights, or from --checkpoint, with the fine-tuning recipe of Byra et al. 2020.
finetune: true
max_epochs: 10
learning_rate: {_target_: sonolesion.training.get_finetune_rate, bundle_root: "@bundle_root"}  # half the default
batch_size: 8
