"""The driver of NVIDIA's GPUs, which runs PTX kernels through `libcuda` alone.

To run your own kernels, write them to the kernel ABI and pack them in a `PtxExecutable`.
"""

from tensmith.formats.ptx import FORMAT, Kernel, PtxExecutable, TensorMap, Windows

__all__ = ["FORMAT", "Kernel", "PtxExecutable", "TensorMap", "Windows"]
