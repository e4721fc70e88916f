"""The GPU driver, which runs SPIR-V kernels through Vulkan.

To run your own kernels, write them to the kernel ABI and pack them in a `SpirvExecutable`.
"""

from tensmith.formats.spirv import Abi, Kernel, SpirvExecutable, Steps

__all__ = ["Abi", "Kernel", "SpirvExecutable", "Steps"]
