"""PTXE, CUDA's executable format: a PTX module for each kernel, in a FlatBuffer.

file_identifier "PTXE";
table PtxExecutable {
  entry_points: [string];  // names for people, in ordinal order
  modules: [string];       // for each entry point
  launches: [string];      // for each entry point; the other fields of its `Kernel`, as JSON
  abi_version: uint = 1;
}

Kernel ABI 1. A module has one `.entry`, of any name. Its `.version` and `.target` say which drivers
and cards can run it. Its parameters are, in order:

  .u64 status      the address of a uint32 of this dispatch's own; to fail, store an id and go on
  .u64 parameters  the address of the submission's parameters, 64 bits each
  .u64 scratch     the address of `scratch_bytes` undefined bytes, on a multiple of 256
  .u64 counters    the address of `counters` uint32 of this dispatch's own, which start at zero
  .u32 x, y, z     to add to `%ctaid`, since a grid past CUDA's limits runs in pieces
  .u32 zero        which the card's compiler cannot know
  .u64             for each binding, its address
  .u64             for each push constant, its value
  .align 64 .b8 [128]  for each tensor map

A binding starts on a multiple of 16 bytes, and may be read up to the next multiple past its end.

A formula, as in formulas.py, may name:

  c0, c1, ...  the dispatch's push constants
  x, y, z      the grid that the dispatch asked for
  cores        the card's multiprocessors
  resident     how many workgroups of this kernel the card holds at once, in whole clusters
  p0, p1, ...  the parameters at the places c0, c1, ...; only in a tensor map. Each change of one
               costs the host some microseconds, so a kernel should rather read it.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensmith.errors import LoadError
from tensmith.formats import flatbuffer
from tensmith.formats.formulas import Formula

IDENTIFIER = "PTXE"
FORMAT = "cuda-ptx"
ABI_VERSION = 1

ELEMENTS = ("u8", "u16", "u32", "i32", "u64", "i64", "f16", "f32", "f64", "bf16")
"""The types of a tensor map's elements, in CUDA's order."""
SWIZZLES = (0, 32, 64, 128)
PROMOTIONS = (0, 64, 128, 256)

_ENTRY_POINTS, _MODULES, _LAUNCHES, _ABI_VERSION = range(4)


class Windows(NamedTuple):
    """Makes a tensor map gather a convolution's windows (im2col). Its axes are C, W, H, ..., N."""

    lower: tuple[Formula, ...]
    """For W, H, ...: where the first window starts, which is minus the padding."""
    upper: tuple[Formula, ...]
    """The same for the last, from the last pixel: the padding, less dilation * (taps - 1)."""


class TensorMap(NamedTuple):
    """How Hopper's bulk copy engine sees a binding. Axes go innermost first.

    What lies outside reads as zero, and is not written. The map of an empty tensor is not usable.
    """

    binding: int
    element: str
    """One of `ELEMENTS`."""
    sizes: tuple[Formula, ...]
    """In elements."""
    strides: tuple[Formula, ...]
    """In bytes, for each axis but the first: multiples of 16."""
    box: tuple[int, ...]
    """The elements of one copy along each axis; with `windows`, its channels and its pixels."""
    offset: Formula = 0
    """In bytes from the start of the binding: a multiple of 16."""
    swizzle: int = 0
    """One of `SWIZZLES`, in bytes."""
    promotion: int = 128
    """One of `PROMOTIONS`: the bytes that L2 fetches at a time."""
    steps: tuple[int, ...] = ()
    """For each axis, from one element that is copied to the next; 1 if there are none."""
    windows: Windows | None = None


class Kernel(NamedTuple):
    name: str
    code: str
    threads: int
    """Of a workgroup, all along x."""
    shared_bytes: int = 0
    """Of dynamic shared memory."""
    cluster: tuple[int, int, int] = (1, 1, 1)
    """In workgroups. It must divide the grid."""
    grid: tuple[Formula, Formula, Formula] = ("x", "y", "z")
    """What is launched. Nothing is if this, or the grid that was asked for, has a zero."""
    scratch_bytes: Formula = 0
    counters: Formula = 0
    maps: tuple[TensorMap, ...] = ()
    starts_early: bool = False
    """Whether it may start before the dispatch in front of it has ended, from sm_90 on.

    Each thread then runs `griddepcontrol.wait` before it writes anything, or reads anything but
    weights and parameters; at least one thread must run it. The dispatch in front lets it start
    with `griddepcontrol.launch_dependents`, or else by ending.
    """


class Header(NamedTuple):
    """What a module's text says of it."""

    architecture: int
    """The least, as in 75 for sm_75."""
    is_exact: bool
    """Whether no later architecture will do, as for sm_90a."""
    symbol: str
    parameters: int


def read_header(kernel: Kernel) -> Header:
    """Raises a `LoadError` if the module has no header, or not one entry."""
    code = re.sub(r"//.*", "", kernel.code)
    start = re.match(r"\s*\.version\s+[\d.]+\s+\.target\s+sm_(\d{2,4})(a?)", code)
    entries = re.findall(r"\.entry\s+([\w$%]+)\s*\(([^)]*)\)", code, re.ASCII)
    if not start or len(entries) != 1:
        raise LoadError(f"{kernel.name} is no PTX module with a version, a target and one entry")
    symbol, parameters = entries[0]
    return Header(int(start[1]), bool(start[2]), symbol, parameters.count(".param"))


@dataclass(frozen=True)
class PtxExecutable:
    kernels: tuple[Kernel, ...]
    abi_version: int = ABI_VERSION

    def to_bytes(self) -> bytes:
        vectors: dict[int, flatbuffer.Vector] = {
            _ENTRY_POINTS: [kernel.name for kernel in self.kernels],
            _MODULES: [kernel.code for kernel in self.kernels],
            _LAUNCHES: [json.dumps(kernel[2:]) for kernel in self.kernels],
        }
        return flatbuffer.write(IDENTIFIER, vectors, (_ABI_VERSION, self.abi_version))

    @classmethod
    def from_bytes(cls, data: bytes | memoryview) -> PtxExecutable:
        """Parses `data`, or raises a `LoadError` that says what is wrong with it."""
        table = flatbuffer.Table(data, IDENTIFIER)
        columns = [table.strings(field) for field in (_ENTRY_POINTS, _MODULES, _LAUNCHES)]
        try:
            kernels = tuple(_parse_kernel(*row) for row in zip(*columns, strict=True))
        except (TypeError, ValueError, RecursionError):
            raise table.damaged("its kernels' launches are malformed") from None
        return cls(kernels, table.uint32(_ABI_VERSION, default=1))


def _parse_kernel(name: str, code: str, launch: str) -> Kernel:
    kernel = Kernel(name, code, *_frozen(json.loads(launch)))
    counts = kernel.threads, kernel.shared_bytes, *kernel.cluster
    has_three_axes = len(kernel.cluster) == len(kernel.grid) == 3
    if not (_are_counts(counts) and has_three_axes and all(kernel.cluster)):
        raise ValueError(launch)
    return kernel._replace(maps=tuple(_parse_map(*fields) for fields in kernel.maps))


def _parse_map(*fields: Any) -> TensorMap:
    it = TensorMap(*fields)
    rank, windows = len(it.sizes), it.windows and Windows(*it.windows)
    if not (
        _are_counts((it.binding, *it.box, *it.steps))
        and (it.element in ELEMENTS and it.swizzle in SWIZZLES and it.promotion in PROMOTIONS)
        and len(it.strides) == rank - 1
        and len(it.steps) in (0, rank)
        and len(it.box) == (2 if windows else rank)
        and all(len(corner) == rank - 2 for corner in windows or ())
    ):
        raise ValueError(fields)
    return it._replace(windows=windows)


def _are_counts(numbers: tuple[object, ...]) -> bool:
    return all(type(number) is int and 0 <= number < 2**31 for number in numbers)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
