"""SPVE, Vulkan's executable format: a SPIR-V module for each kernel, in a FlatBuffer.

file_identifier "SPVE";
table SpirvExecutable {
  entry_points: [string];  // names for people, in ordinal order
  code: [ubyte];           // the modules, end to end
  code_bytes: [uint];      // for each entry point
  subgroup_sizes: [uint];  // for each entry point; 0 means any
  format: string;          // an `Abi`
  abi_version: uint = 1;
  steps: [string];         // for each entry point or for none; `Steps`, as JSON
}

Kernel ABI 1. A module has one compute entry point, "main", with a `LocalSize`. Its buffers are
numbered: the three below, and then the bindings of its layout. The ABIs differ only in how a kernel
finds buffer n:

  descriptors  the storage buffer at set 0, binding n
  addresses    at the n-th 64-bit address in the array whose own is pushed at `TABLE_OFFSET`

Each starts on a multiple of 16 bytes, and may be read up to the next multiple past its end.
"""

from __future__ import annotations

import enum
import json
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tensmith.formats import flatbuffer

IDENTIFIER = "SPVE"
ABI_VERSION = 1

STATUS_BUFFER = 0
"""One uint32 of this dispatch's own. To fail, store a failure id there, and go on."""
PARAMETER_BUFFER = 1
"""The submission's parameters, 64 bits each."""
SPILL_BUFFER = 2
"""The constants after the first `PUSHED_CONSTANTS`, 64 bits each."""
FIRST_BINDING = 3

# The push-constant block, in bytes. Every device has 128.
TABLE_OFFSET = 0
WORKGROUP_BASE_OFFSET = 8
"""Three uint32 to add to `WorkgroupId`: a large grid runs in pieces."""
ZERO_OFFSET = 20
"""A uint32 that is zero, which the device's compiler cannot know."""
CONSTANTS_OFFSET = 24
"""Each constant is in the low bytes of a 64-bit slot."""
PUSHED_CONSTANTS = 13

_ENTRY_POINTS, _CODE, _CODE_BYTES, _SUBGROUP_SIZES, _FORMAT, _ABI_VERSION, _STEPS = range(7)


class Abi(enum.StrEnum):
    """The dispatch ABIs, by the names of their formats."""

    ADDRESSES = "vulkan-spirv-addresses"
    DESCRIPTORS = "vulkan-spirv-descriptors"


class Steps(NamedTuple):
    """A number of instructions: `factor`, times some of a dispatch's constants and parameters."""

    factor: int
    constants: tuple[int, ...] = ()
    """By their numbers."""
    parameters: tuple[int, ...] = ()
    """By the numbers of the constants that hold their places."""


class Kernel(NamedTuple):
    """What else it needs of a device is read from its module."""

    name: str
    code: bytes
    subgroup_size: int = 0
    """The size that its subgroups must have, or 0 for any."""
    steps: tuple[Steps, ...] = ()
    """Their sum is about what one thread runs. With it, a long dispatch may run in pieces."""


@dataclass(frozen=True)
class SpirvExecutable:
    abi: Abi
    kernels: tuple[Kernel, ...]
    abi_version: int = ABI_VERSION

    def to_bytes(self) -> bytes:
        vectors: dict[int, flatbuffer.Vector] = {
            _CODE: b"".join(kernel.code for kernel in self.kernels),
            _CODE_BYTES: np.array([len(kernel.code) for kernel in self.kernels], "<u4"),
            _SUBGROUP_SIZES: np.array([kernel.subgroup_size for kernel in self.kernels], "<u4"),
            _ENTRY_POINTS: [kernel.name for kernel in self.kernels],
            _FORMAT: self.abi.value,
            _STEPS: [json.dumps(kernel.steps) for kernel in self.kernels],
        }
        return flatbuffer.write(IDENTIFIER, vectors, (_ABI_VERSION, self.abi_version))

    @classmethod
    def from_bytes(cls, data: bytes | memoryview) -> SpirvExecutable:
        """Parses `data`, or raises a `LoadError` that says what is wrong with it."""
        table = flatbuffer.Table(data, IDENTIFIER)
        names, code = table.strings(_ENTRY_POINTS), table.vector(_CODE, 1)
        sizes, subgroup_sizes = (table.integers(f, "I") for f in (_CODE_BYTES, _SUBGROUP_SIZES))
        if not len(names) == len(sizes) == len(subgroup_sizes) or sum(sizes) != len(code):
            raise table.damaged("its entry points do not match its modules")
        if (format := table.string(_FORMAT)) not in list(Abi):
            raise table.damaged(f"{format!r} is no dispatch ABI")
        spans = zip(sizes, accumulate(sizes), strict=True)
        modules = (bytes(code[end - size : end]) for size, end in spans)
        try:
            steps = [*map(_parse_steps, table.strings(_STEPS))] or [()] * len(names)
            kernels = tuple(
                map(Kernel._make, zip(names, modules, subgroup_sizes, steps, strict=True))
            )
        except (TypeError, ValueError, RecursionError):
            raise table.damaged("its counts of steps are malformed") from None
        return cls(Abi(format), kernels, table.uint32(_ABI_VERSION, default=1))


def _parse_steps(text: str) -> tuple[Steps, ...]:
    terms = [
        Steps(factor, tuple(first), tuple(second)) for factor, first, second in json.loads(text)
    ]
    numbers = (n for term in terms for n in (term.factor, *term.constants, *term.parameters))
    if not all(type(number) is int and 0 <= number < 2**64 for number in numbers):
        raise ValueError(text)
    return tuple(terms)
