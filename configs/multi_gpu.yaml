# Train under torchrun, with one process per GPU. batch_size applies to each process.
num_workers: 2
train#trainer#sync_batch_norm: true
