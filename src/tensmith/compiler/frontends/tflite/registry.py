"""The table of rules, each of which says what one TFLite op computes.

A rule takes the layer's inputs by position, with None for an omitted one. By keyword it asks for
options, under the schema's names, and for `layer`, `importer` or `zero`. Rules compute on real
numbers: the importer decodes quantised inputs, applies the fused activation, and gives each result
its declared type. Results beyond the layer's outputs are the new values of its variable inputs.
"""

from collections.abc import Callable
from math import inf

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, sizes
from tensmith.compiler.frontends.rule_tables import option
from tensmith.compiler.ir import Index
from tensmith.compiler.ir.tables import Entry, Table

_TANH = 4
_BOUNDS = {0: (-inf, inf), 1: (0, inf), 2: (-1, 1), 3: (0, 6), _TANH: (-inf, inf)}

RULES = Table[str]()
MOVING = set[str]()
RAW = set[str]()

rule = RULES.of


def moves(*ops: str) -> Callable[[Entry], Entry]:
    """A rule that gets codes where inputs and results are quantised alike, and `zero` as a code."""
    MOVING.update(ops)
    return rule(*ops)


def raw(*ops: str) -> Callable[[Entry], Entry]:
    """A rule that always gets and gives codes."""
    RAW.update(ops)
    return rule(*ops)


def shape_from(shape: Tensor) -> list[Index]:
    return [sizes.as_size(size, "a size") for size in shape.integers()]


def size_from(size: Tensor) -> Index:
    return sizes.as_size(size.integer(), "a size")


def axis_from(axis: Tensor) -> int:
    return sizes.fixed([axis.integer()], "the axis")[0]


def fixed(x: Tensor, what: str) -> list[int]:
    return sizes.fixed(x.integers(), what)


def activated(x: Tensor, code: int, saturation: tuple[float, float] = (-inf, inf)) -> Tensor:
    """Applies a fused activation, but not the bounds that quantising the result will apply too."""
    low, high = option("the fused activation", code, _BOUNDS)
    if code == _TANH:
        return tb.tanh(x)
    return tb.clip(x, low if low > saturation[0] else None, high if high < saturation[1] else None)
