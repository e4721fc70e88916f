"""GPUs, through Vulkan."""
