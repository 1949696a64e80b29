# Train for one hour on a CPU: small images, and a schedule that ends at the time limit.
image_size: 128
max_epochs: 1000
max_minutes: 60
lr_schedule: cosine
patience: null
strong_augmentation: true
