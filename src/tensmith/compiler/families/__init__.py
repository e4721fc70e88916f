"""Each family of devices, with its part of the pipeline."""

from collections.abc import Sequence

from tensmith.compiler.families.cpu import Cpu
from tensmith.compiler.families.cuda import Cuda
from tensmith.compiler.families.family import Family
from tensmith.compiler.families.vulkan import Vulkan
from tensmith.errors import CompileError

FAMILIES: tuple[type[Family], ...] = (Cpu, Cuda, Vulkan)

TARGET_EXAMPLES = tuple(example for family in FAMILIES for example in family.examples)
PRECISIONS = ("f32", "f16", "bf16", "int8")


def families_for(
    targets: str | Sequence[str], precision: str = "f32", weights: str | None = None
) -> list[Family]:
    """Sorts the targets into their families."""
    names = [targets] if isinstance(targets, str) else targets
    if not isinstance(names, Sequence) or not names or not all(isinstance(n, str) for n in names):
        raise CompileError(f"targets must be a name or a list of names, but is {targets!r}")
    if precision not in PRECISIONS:
        raise CompileError(
            f"precision must be one of {', '.join(PRECISIONS)}, but is {precision!r}"
        )
    members: dict[str, list[str]] = {family.name: [] for family in FAMILIES}
    for name in dict.fromkeys(names):
        if (family_name := name.partition(":")[0]) not in members:
            raise CompileError(f"unknown target {name!r}; some are {', '.join(TARGET_EXAMPLES)}")
        members[family_name].append(name)
    chosen = (family for family in FAMILIES if members[family.name])
    return [family(tuple(members[family.name]), precision, weights) for family in chosen]
