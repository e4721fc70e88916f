"""What every schedule builds kernels from: loops, loads, elements and math."""
