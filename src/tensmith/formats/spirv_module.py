"""Reads what a SPIR-V module needs of a device, from the declarations before its first function."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tensmith.errors import LoadError
from tensmith.formats.spirv import Kernel

SUBGROUP_FEATURES = tuple(
    f"subgroup{name}"
    for name in "Basic Vote Arithmetic Ballot Shuffle ShuffleRelative Clustered Quad".split()  # noqa: SIM905
)
"""In the order of both SPIR-V's capabilities and Vulkan's bits."""

_MAGIC = 0x07230203
_HEADER_WORDS = 5
_EXTENSION, _ENTRY_POINT, _EXECUTION_MODE, _CAPABILITY = 10, 15, 16, 17
_BOOL, _INT, _FLOAT, _VECTOR, _ARRAY, _STRUCT, _POINTER, _MATRIX = 20, 21, 22, 23, 28, 30, 32, 4456
_CONSTANT, _FUNCTION, _FUNCTION_END, _VARIABLE, _DECORATE = 43, 54, 56, 59, 71
_COMPUTE_MODEL, _LOCAL_SIZE_MODE, _WORKGROUP_STORAGE, _BINDING_DECORATION = 5, 17, 4, 33

# The Vulkan feature behind each capability and extension; "" where Vulkan 1.2 is enough.
_CAPABILITIES = {
    0: "",
    1: "",
    9: "shaderFloat16",
    10: "shaderFloat64",
    11: "shaderInt64",
    12: "shaderBufferInt64Atomics",
    22: "shaderInt16",
    39: "shaderInt8",
    **dict(enumerate(SUBGROUP_FEATURES, 61)),
    4428: "workgroupMemoryExplicitLayout",
    4429: "workgroupMemoryExplicitLayout8BitAccess",
    4430: "workgroupMemoryExplicitLayout16BitAccess",
    4433: "storageBuffer16BitAccess",
    4434: "uniformAndStorageBuffer16BitAccess",
    4435: "storagePushConstant16",
    4448: "storageBuffer8BitAccess",
    4449: "uniformAndStorageBuffer8BitAccess",
    4450: "storagePushConstant8",
    **dict.fromkeys(range(4464, 4469), ""),  # Float controls: the execution modes say which.
    5345: "vulkanMemoryModel",
    5346: "vulkanMemoryModelDeviceScope",
    5347: "bufferDeviceAddress",
    **dict.fromkeys(range(6016, 6020), "shaderIntegerDotProduct"),
    6022: "cooperativeMatrix",
}
_EXTENSIONS = {
    "SPV_KHR_8bit_storage": "",
    "SPV_KHR_16bit_storage": "",
    "SPV_KHR_cooperative_matrix": "cooperativeMatrix",
    "SPV_KHR_float_controls": "",
    "SPV_KHR_integer_dot_product": "shaderIntegerDotProduct",
    "SPV_KHR_physical_storage_buffer": "",
    "SPV_KHR_storage_buffer_storage_class": "",
    "SPV_KHR_vulkan_memory_model": "",
    "SPV_KHR_workgroup_memory_explicit_layout": "workgroupMemoryExplicitLayout",
}
_FLOAT_CONTROLS = {
    4459: "shaderDenormPreserve",
    4460: "shaderDenormFlushToZero",
    4461: "shaderSignedZeroInfNanPreserve",
    4462: "shaderRoundingModeRTE",
    4463: "shaderRoundingModeRTZ",
}


class Matrix(NamedTuple):
    """A type of cooperative matrix."""

    use: str
    rows: int
    columns: int
    element: str

    def __str__(self) -> str:
        return f"cooperative matrices of {self.rows}x{self.columns}x{self.element} as {self.use}"


@dataclass
class Requirements:
    version: tuple[int, int]
    features: set[str] = field(default_factory=set)
    """In Vulkan's spelling. What this version does not know is named too, and no device has it."""
    matrices: set[Matrix] = field(default_factory=set)
    workgroup_size: tuple[int, ...] = ()
    workgroup_bytes: int = 0
    descriptors: int = 0
    """One more than the highest binding."""


def read_requirements(kernel: Kernel) -> Requirements:
    """Raises a `LoadError` if the module's frame or declarations are broken."""
    try:
        return _Reader(kernel.code).read()
    except (IndexError, KeyError):
        cause = "a declaration is malformed"
    except ValueError as error:
        cause = str(error)
    raise LoadError(f"the SPIR-V module of {kernel.name} is damaged: {cause}")


class _Reader:
    def __init__(self, code: bytes) -> None:
        self._words = words = struct.unpack_from(f"<{len(code) // 4}I", code)
        if len(code) % 4 or len(words) <= _HEADER_WORDS or words[0] != _MAGIC:
            raise ValueError("it has no SPIR-V header")
        if words[-1] != 1 << 16 | _FUNCTION_END:
            raise ValueError("it is cut short")
        self._needs = Requirements(version=(words[1] >> 16, words[1] >> 8 & 255))
        self._has_main = False
        self._workgroup_variables: list[int] = []  # Their sizes.
        # By id. For a pointer type, the size is that of its target.
        self._constants: dict[int, int] = {}
        self._sizes: dict[int, int] = {}
        self._scalars: dict[int, str] = {}

    def read(self) -> Requirements:
        needs = self._needs
        for opcode, operands in self._declarations():
            self._read_mode(opcode, operands)
            self._read_type(opcode, operands)
        if not self._has_main or len(needs.workgroup_size) != 3:
            raise ValueError('it has no compute entry point "main" with a LocalSize')
        needs.features.discard("")
        aliased = "workgroupMemoryExplicitLayout" in needs.features
        needs.workgroup_bytes = (max if aliased else sum)([0, *self._workgroup_variables])
        return needs

    def _declarations(self) -> Iterator[tuple[int, Sequence[int]]]:
        words, at = self._words, _HEADER_WORDS
        while (opcode := words[at] & 0xFFFF) != _FUNCTION:
            if not (length := words[at] >> 16):
                raise ValueError("an instruction has no words")
            if opcode != _DECORATE or words[at + 2] == _BINDING_DECORATION:  # others are many
                yield opcode, words[at + 1 : at + length]
            at += length

    def _read_mode(self, opcode: int, operands: Sequence[int]) -> None:
        needs = self._needs
        if opcode == _CAPABILITY:
            needs.features.add(_CAPABILITIES.get(operands[0], f"SPIR-V capability {operands[0]}"))
        elif opcode == _EXTENSION:
            needs.features.add(_EXTENSIONS.get(_text(operands), _text(operands)))
        elif opcode == _ENTRY_POINT:
            self._has_main |= operands[0] == _COMPUTE_MODEL and _text(operands[2:]) == "main"
        elif opcode == _EXECUTION_MODE and operands[1] == _LOCAL_SIZE_MODE:
            needs.workgroup_size = tuple(operands[2:])
        elif opcode == _EXECUTION_MODE and operands[1] in _FLOAT_CONTROLS:
            needs.features.add(f"{_FLOAT_CONTROLS[operands[1]]}Float{operands[2]}")
        elif opcode == _DECORATE:
            needs.descriptors = max(needs.descriptors, operands[2] + 1)

    def _read_type(self, opcode: int, operands: Sequence[int]) -> None:
        sizes, constants = self._sizes, self._constants
        if opcode == _CONSTANT:
            constants[operands[1]] = operands[2]
        elif opcode == _BOOL:
            sizes[operands[0]] = 4
        elif opcode in (_INT, _FLOAT):
            sizes[operands[0]] = operands[1] // 8
            self._scalars[operands[0]] = f"{'i' if opcode == _INT else 'f'}{operands[1]}"
        elif opcode in (_VECTOR, _ARRAY):
            count = operands[2] if opcode == _VECTOR else constants.get(operands[2], 0)
            sizes[operands[0]] = sizes.get(operands[1], 0) * count
        elif opcode == _STRUCT:
            sizes[operands[0]] = sum(sizes.get(member, 0) for member in operands[1:])
        elif opcode == _POINTER:
            sizes[operands[0]] = sizes.get(operands[2], 0)
        elif opcode == _VARIABLE and operands[2] == _WORKGROUP_STORAGE:
            self._workgroup_variables.append(sizes[operands[0]])
        elif opcode == _MATRIX:
            rows, columns, use = (constants[operands[index]] for index in (3, 4, 5))
            element = self._scalars[operands[1]]
            self._needs.matrices.add(Matrix(("A", "B", "accumulator")[use], rows, columns, element))


def _text(words: Sequence[int]) -> str:
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode(errors="replace")
