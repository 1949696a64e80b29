# Check the data and the machine in a minute or two. The resulting weights are not usable.
image_size: 64
max_epochs: 2
