"""The base of the binding's structures."""

import ctypes
from typing import Any, ClassVar


class Struct(ctypes.Structure):
    """Fills in `sType`, and keeps alive what it points to.

    A pointer takes a structure or a list, and a list sets the field that counts it.
    """

    structure_type: ClassVar[int | None] = None
    counts: ClassVar[tuple[tuple[str, str], ...]] = ()

    def __init__(self, **fields: Any) -> None:
        if self.structure_type is not None:
            self.sType = self.structure_type
        types: dict[str, Any] = {field[0]: field[1] for field in self._fields_} if fields else {}
        for pointer, count in self.counts:
            if type(fields.get(pointer)) is list:
                fields[count] = len(fields[pointer])
        for name, value in fields.items():
            if name == "pNext":
                self.extend(value)
            else:
                setattr(self, name, _convert(value, types[name]))

    def extend(self, other: "Struct") -> None:
        """Puts `other` first in the `pNext` chain."""
        other.pNext = self.pNext
        self.pNext: int | None = ctypes.addressof(other)
        vars(self).setdefault("chain", []).append(other)


def _convert(value: Any, field: Any) -> Any:
    if type(value) is list:
        return (field._type_ * len(value))(*value)
    if isinstance(value, Struct) and not isinstance(value, field):
        return ctypes.pointer(value)
    return value
