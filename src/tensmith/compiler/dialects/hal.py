"""The HAL's ops: executables, and what the host does with a device."""

from tensmith.compiler.ir import Block, Operation, Property, Region


class ExecutableExportOp(Operation, name="hal.executable.export"):
    """An entry point, and how many bindings and push constants it takes."""

    sym_name = Property[str]()
    ordinal = Property[int]()
    bindings = Property[int]()
    constants = Property[int](default=0)

    def __init__(self, kernel_name: str, ordinal: int, bindings: int, constants: int) -> None:
        layout = {"bindings": bindings, "constants": constants}
        super().__init__(attributes={"sym_name": kernel_name, "ordinal": ordinal, **layout})


class ExecutableBinaryOp(Operation, name="hal.executable.binary"):
    """One compiled variant of the executable around it."""

    sym_name = Property[str]()
    format = Property[str]()
    data = Property[bytes]()

    def __init__(self, name: str, format: str, data: bytes) -> None:
        super().__init__(attributes={"sym_name": name, "format": format, "data": data})


class ExecutableOp(Operation, name="hal.executable"):
    """Holds exports, and kernels until these are compiled to binaries, the best one first."""

    isolated = True
    sym_name = Property[str]()

    def __init__(self, name: str) -> None:
        super().__init__(attributes={"sym_name": name}, regions=[Region(Block())])

    @property
    def exports(self) -> list[ExecutableExportOp]:
        exports = (op for op in self.body if isinstance(op, ExecutableExportOp))
        return sorted(exports, key=lambda export: export.ordinal)

    @property
    def binaries(self) -> list[ExecutableBinaryOp]:
        return [op for op in self.body if isinstance(op, ExecutableBinaryOp)]
