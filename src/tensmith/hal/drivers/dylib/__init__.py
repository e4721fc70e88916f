"""The CPU driver, which runs kernels from shared libraries on a pool of threads."""
