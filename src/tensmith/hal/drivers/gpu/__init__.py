"""What the drivers of GPUs share: memory that the host reaches only by copying."""
