"""Prints the ctypes binding of the Vulkan driver, from Khronos's registry.

python scripts/generate_vulkan_binding.py > src/tensmith/hal/drivers/vulkan/binding.py

It holds only what the driver's other files name, as `vk.Struct`, `vk.CONSTANT` or `vkCommand`.
"""

import re
from functools import cache
from pathlib import Path

from vulkan_object import get_vulkan_object

DRIVER = Path(__file__).parents[1] / "src/tensmith/hal/drivers/vulkan"
SCALARS = {
    "char": "c_char",
    "float": "c_float",
    "size_t": "c_size_t",
    "uint8_t": "c_uint8",
    "int32_t": "c_int32",
    "uint32_t": "c_uint32",
    "uint64_t": "c_uint64",
    "VkBool32": "c_uint32",
    "VkDeviceSize": "c_uint64",
    "VkDeviceAddress": "c_uint64",
}

registry = get_vulkan_object()


class Binding:
    def __init__(self, named: set[str]) -> None:
        self.named = named
        self.structs: dict[str, str] = {}  # Each comes after those that it uses.

    def add_struct(self, name: str) -> None:
        if name in self.structs:
            return
        struct = registry.structs[name]
        assert not struct.union and not any(member.bitFieldWidth for member in struct.members)
        lines = [f"class {name[2:]}(Struct):"]
        if struct.sType:
            lines.append(f"    structure_type = {constants()[struct.sType]}")
        names = {member.name for member in struct.members}
        if counts := [f'("{m.name}", "{m.length}")' for m in struct.members if m.length in names]:
            lines.append(wrap("    counts = (", counts, ")"))
        fields = [f'("{member.name}", {self.member_type(member)})' for member in struct.members]
        self.structs[name] = "\n".join([*lines, wrap("    _fields_ = (", fields, ")")])

    def member_type(self, member) -> str:
        type = self.type_of(member)
        for size in reversed(member.fixedSizeArray):
            type += f" * {constants().get(size, size)}"
        return type

    def type_of(self, declaration) -> str:
        name, depth = declaration.type, declaration.cDeclaration.count("*")
        if depth and name in registry.structs and name not in self.named:  # Null, or never read.
            return "c_void_p"
        if depth and name in ("void", "char"):
            type, depth = f"c_{name}_p", depth - 1
        else:
            type = self.value_type(name)
        return "POINTER(" * depth + type + ")" * depth

    def value_type(self, name: str) -> str:
        if name in registry.structs:
            self.add_struct(name)
            return name[2:]
        if name in registry.handles:
            return "c_void_p" if registry.handles[name].dispatchable else "c_uint64"
        if name in registry.enums:
            return "c_int32"
        if bits := registry.flags.get(name) or registry.bitmasks.get(name):
            return f"c_uint{bits.bitWidth}"
        if name.startswith("PFN_"):
            return "c_void_p"
        return "None" if name == "void" else SCALARS[name]

    def command(self, name: str) -> str:
        command = registry.commands[name]
        result = (
            "RESULT" if command.returnType == "VkResult" else self.value_type(command.returnType)
        )
        return wrap(f'    "{name}": (', [result, *map(self.type_of, command.params)], "),")


def wrap(opening: str, items: list[str], closing: str) -> str:
    """A tuple, in as few lines as fit."""
    lines = [opening]
    for item in items:
        if len(lines[-1] + item + closing) > 99:
            lines[-1:] = lines[-1].rstrip(), " " * 8
        lines[-1] += f"{item}, "
    return "\n".join(lines).removesuffix(", " if len(items) > 1 else " ") + closing


@cache
def constants() -> dict[str, int]:
    values = {name: constant.value for name, constant in registry.constants.items()}
    values |= {each.name: each.value for enum in registry.enums.values() for each in enum.fields}
    return values | {each.name: each.value for m in registry.bitmasks.values() for each in m.flags}


def generate() -> str:
    files = (file for file in DRIVER.glob("*.py") if file.name != "binding.py")
    source = "\n".join(file.read_text() for file in files)
    names = sorted(set(re.findall(r"\bvk\.(\w+)", source)) - {"COMMANDS", "ERRORS", "RESULT"})
    structs = [f"Vk{name}" for name in names if not name.isupper()]
    binding = Binding(set(structs))
    for name in structs:
        binding.add_struct(name)
    commands = list(map(binding.command, sorted(set(re.findall(r"\bvk[A-Z]\w+", source)))))
    results = registry.enums["VkResult"].fields
    errors = [f'    {each.value}: "{each.name}",' for each in results if -99 < each.value < 0]
    sections = [
        "\n".join(f"{name} = {constants()[f'VK_{name}']}" for name in names if name.isupper()),
        "\n".join(["ERRORS = {", *errors, "}"]),
        *binding.structs.values(),
        "\n".join(
            ["RESULT = object()", "COMMANDS: dict[str, tuple[Any, ...]] = {", *commands, "}"]
        ),
    ]
    body = "\n\n".join(sections)
    imports = "".join(f"    {n},\n" for n in sorted({*re.findall(r"\b(?:c_\w+|POINTER)", body)}))
    return f'''"""Vulkan {registry.headerVersionComplete}, in part. \
Generated by scripts/generate_vulkan_binding.py: do not edit."""

from ctypes import (  # noqa: I001
{imports})
from typing import Any

from tensmith.hal.drivers.vulkan.struct import Struct

# fmt: off
{body}'''


if __name__ == "__main__":
    print(generate())
