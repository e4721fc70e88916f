"""Each family of devices, with its part of the pipeline."""
