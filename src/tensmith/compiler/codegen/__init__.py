"""Code generation: from dispatches to kernels, and from kernels to native code."""
