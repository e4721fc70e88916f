"""From kernels to the code that a device loads."""
