"""Passes a program's CUDA code through NVIDIA's assembler."""

from support.tools import missing

from conformance import Absent
from conformance.ptx import assemble, find_assembler, variants


def require_assembler():
    try:
        find_assembler()
    except Absent as reason:
        missing(reason)


def assembled(program):
    """The kernels of each variant, by its name."""
    require_assembler()
    found = variants(program)
    for kernels in found.values():
        for kernel in kernels:
            assemble(kernel)
    return found
