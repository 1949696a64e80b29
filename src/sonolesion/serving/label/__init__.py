"""A MONAI Label server for ultrasound."""
