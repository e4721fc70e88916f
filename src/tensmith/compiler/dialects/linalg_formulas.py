"""Structured ops that are a formula on their elements: products, convolutions, poolings, maths."""

import re
from collections.abc import Callable
from types import new_class
from typing import Any, ClassVar

from tensmith.compiler import ir
from tensmith.compiler.dialects import arith, math
from tensmith.compiler.dialects.linalg import INS_AND_OUTS, YieldOp
from tensmith.compiler.dialects.linalg_named import NamedOp
from tensmith.compiler.dialects.scalar import Scalar
from tensmith.compiler.ir.attributes import dim
from tensmith.compiler.ir.kinds import FLOAT, INDEX, INTEGER
from tensmith.compiler.ir.text import Parser, Parts, Printer

Formula = Callable[..., Scalar]
"""Gets an element of each input, already of the output's type, and then the output's."""

_NUMBER = INTEGER | INDEX | FLOAT
_WITH_MAPS = f"{{indexing_maps = $indexing_maps}} attr-dict {INS_AND_OUTS} attr-dict {{-> results}}"


class FormulaOp(NamedOp):
    """Has one output, and a body that the custom form leaves out."""

    formula: Formula
    unsigned = False
    cast = ir.Choice("linalg.type_fn", ("cast_signed", "cast_unsigned"), default="cast_signed")

    def _check_operand_count(self) -> None:
        expected = self.formula.__code__.co_argcount - 1
        ir.require_equal("the number of inputs", len(self.inputs), expected)
        ir.require_equal("the number of outputs", len(self.outputs), 1)

    def complete(self) -> None:
        self._check_operand_count()
        builder = self.add_body()
        *inputs, output = self.body.arguments
        for element in self.body.arguments:
            _NUMBER.require("the element type", element.type)
        operands = [self._operand(builder, n, output.type) for n in range(len(inputs))]
        result = self.formula(*operands, Scalar(builder, output, self.unsigned))
        builder.insert(YieldOp([result.value]))

    def _operand(self, builder: ir.Builder, number: int, type: ir.Type) -> Scalar:
        element = self.body.arguments[number]
        if self.formula is _select and number == 0:
            return Scalar(builder, element)
        unsigned = self.unsigned or self.cast.body == "cast_unsigned"
        ir.require(
            type != ir.types.i1 or element.type == type, f"cannot narrow {element.type} to i1"
        )
        if element.type == ir.types.i1 != type and not unsigned:
            element = builder.emit(arith.ExtSIOp(element, ir.types.i32))
        return Scalar(
            builder, Scalar(builder, element, unsigned).to(type, unsigned).value, self.unsigned
        )

    def verify(self) -> None:
        self._check_operand_count()
        super().verify()


class IndexedOp(FormulaOp):
    """Its `subscripts` are Einstein's. A capital steps through the output; in the first operand,
    it is also offset by the same small letter, which steps through a window."""

    subscripts: ClassVar[str]

    @property
    def maps(self) -> tuple[ir.AffineMap, ...]:
        *inputs, output = re.split(",|->", self.subscripts)
        loops = {
            letter: dim(n) for n, letter in enumerate(dict.fromkeys(output + "".join(inputs[1:])))
        }
        windowed = [letter for letter in output if letter.isupper()]
        strides, dilations = (self._steps(key, len(windowed)) for key in ("strides", "dilations"))
        windows: dict[str, ir.Index] = {
            letter: loops[letter] * stride + loops[letter.lower()] * dilation
            for letter, stride, dilation in zip(windowed, strides, dilations, strict=True)
        }
        indices = [[windows.get(letter, loops[letter]) for letter in inputs[0]]]
        indices += [[loops[letter] for letter in axes] for axes in (*inputs[1:], output)]
        return tuple(ir.AffineMap(len(loops), tuple(results)) for results in indices)

    def _steps(self, key: str, count: int) -> list[int]:
        steps = self.attributes.get(key)
        if steps is None or not count:
            return [1] * count
        valid = isinstance(steps, ir.DenseElements) and steps.type.element == ir.types.i64
        valid = valid and steps.type.shape == (count,) and steps.array.min() > 0
        ir.require(valid, f"expects '{key}' to be {count} positive i64")
        return [int(step) for step in steps.array]


class WindowedOp(IndexedOp):
    strides = ir.Property[ir.DenseElements | None](default=None)
    dilations = ir.Property[ir.DenseElements | None](default=None)


class MatmulLike(IndexedOp):
    """May be given other maps, which transpose or broadcast its operands."""

    indexing_maps = ir.Property[tuple[ir.AffineMap, ...]]()
    syntax = _WITH_MAPS

    @property
    def maps(self) -> tuple[ir.AffineMap, ...]:
        return self.indexing_maps

    def implied_attributes(self) -> dict[str, ir.Attribute]:
        return {"indexing_maps": _usual_maps(self.subscripts)} if self.subscripts else {}

    def verify(self) -> None:
        ir.require_equal("the number of indexing maps", len(self.maps), len(self.uses))
        super().verify()


def _usual_maps(subscripts: str) -> tuple[ir.AffineMap, ...]:
    operands = re.split(",|->", subscripts)
    loops = [letter for letter in "bmnk" if letter in subscripts]
    return tuple(ir.AffineMap.select(len(loops), map(loops.index, axes)) for axes in operands)


class PointwiseOp(FormulaOp):
    @property
    def maps(self) -> tuple[ir.AffineMap, ...]:
        return self._identities()

    def _identities(self) -> tuple[ir.AffineMap, ...]:
        """A scalar input stands for all elements."""
        rank = self.outputs[0].shaped.rank
        shaped = (isinstance(value.type, ir.ShapedType) for value in self.operands)
        return tuple(
            ir.AffineMap.identity(rank) if full else ir.AffineMap(rank, ()) for full in shaped
        )


def _add(a: Scalar, b: Scalar) -> Scalar:
    return a | b if a.element == ir.types.i1 else a + b


def _multiply(a: Scalar, b: Scalar) -> Scalar:
    return a & b if a.element == ir.types.i1 else a * b


def _multiply_add(a: Scalar, b: Scalar, total: Scalar) -> Scalar:
    return _add(total, _multiply(a, b))


def _quantized(a: Scalar, b: Scalar, a_zero: Scalar, b_zero: Scalar, total: Scalar) -> Scalar:
    return _multiply_add(a - a_zero, b - b_zero, total)


def _select(condition: Scalar, a: Scalar, b: Scalar, _: Scalar) -> Scalar:
    return condition.select(a, b)


def _applying(op: type[ir.Operation]) -> Formula:
    return lambda x, _: x.apply(op)


_FUNCTIONS = (
    "exp log ceil floor round sqrt rsqrt tanh erf sin cos tan acos acosh asin asinh atan atanh"
    " log10 log1p log2"
)
_POINTWISE: dict[str, Formula] = {
    **{name: _applying(ir.Operation.registry[f"math.{name}"]) for name in _FUNCTIONS.split()},
    "abs": lambda x, _: abs(x),
    "negf": _applying(arith.NegFOp),
    "reciprocal": lambda x, _: 1 / x,
    "square": lambda x, _: x * x,
    "add": lambda a, b, _: _add(a, b),
    "sub": lambda a, b, _: a - b,
    "mul": lambda a, b, _: _multiply(a, b),
    "div": lambda a, b, _: a / b,
    "div_unsigned": lambda a, b, _: a.apply(arith.DivUIOp, b),
    "max_signed": lambda a, b, _: a.apply(arith.MaximumFOp if a.is_float else arith.MaxSIOp, b),
    "min_signed": lambda a, b, _: a.apply(arith.MinimumFOp if a.is_float else arith.MinSIOp, b),
    "max_unsigned": lambda a, b, _: a.apply(arith.MaxUIOp, b),
    "min_unsigned": lambda a, b, _: a.apply(arith.MinUIOp, b),
    "powf": lambda a, b, _: a.apply(math.PowFOp, b),
    "select": _select,
}


class ElementwiseOp(PointwiseOp, name="linalg.elementwise"):
    kind = ir.Choice("linalg.elementwise_kind", _POINTWISE)
    indexing_maps = ir.Property[tuple[ir.AffineMap, ...]]()
    syntax = "custom(kind, $kind) " + _WITH_MAPS

    @property
    def formula(self) -> Formula:  # type: ignore[override]
        return _POINTWISE[self.kind.body or ""]

    @property
    def maps(self) -> tuple[ir.AffineMap, ...]:
        return self.indexing_maps

    def implied_attributes(self) -> dict[str, ir.Attribute]:
        ir.require(self.outputs, "needs an output")
        return {"indexing_maps": self._identities()}

    def verify(self) -> None:
        ir.require_equal("the number of indexing maps", len(self.maps), len(self.uses))
        super().verify()

    @classmethod
    def parse_kind(cls, parser: Parser, parts: Parts) -> None:
        if parser.accept("kind"):  # as it used to be spelled
            parser.expect("=")
        parts.attributes["kind"] = cls.property_fields["kind"].parse(parser)

    def print_kind(self, printer: Printer) -> str:
        return f"<{self.kind.body}>"


_MATMULS = {
    "matmul": "mk,kn->mn",
    "batch_matmul": "bmk,bkn->bmn",
    "batch_reduce_matmul": "bmk,bkn->mn",
    "contract": "",
}
_PRODUCTS = {
    "dot": "k,k->",
    "matvec": "mk,k->m",
    "vecmat": "k,kn->n",
    "batch_matvec": "bmk,bk->bm",
    "batch_vecmat": "bk,bkn->bn",
    "mmt4d": "mkxz,nkyz->mnxy",
    "batch_mmt4d": "bmkxz,bnkyz->bmnxy",
}
_CONVOLUTIONS = {
    "conv_1d": "W,w->W",
    "conv_2d": "HW,hw->HW",
    "conv_3d": "DHW,dhw->DHW",
    "conv_1d_nwc_wcf": "nWc,wcf->nWf",
    "conv_1d_ncw_fcw": "ncW,fcw->nfW",
    "conv_2d_nhwc_hwcf": "nHWc,hwcf->nHWf",
    "conv_2d_nhwc_fhwc": "nHWc,fhwc->nHWf",
    "conv_2d_nchw_fchw": "ncHW,fchw->nfHW",
    "conv_2d_ngchw_fgchw": "ngcHW,fgchw->ngfHW",
    "conv_2d_ngchw_gfchw": "ngcHW,gfchw->ngfHW",
    "conv_2d_nhwgc_gfhwc": "nHWgc,gfhwc->nHWgf",
    "conv_3d_ndhwc_dhwcf": "nDHWc,dhwcf->nDHWf",
    "conv_3d_ncdhw_fcdhw": "ncDHW,fcdhw->nfDHW",
    "depthwise_conv_1d_nwc_wc": "nWc,wc->nWc",
    "depthwise_conv_1d_ncw_cw": "ncW,cw->ncW",
    "depthwise_conv_1d_nwc_wcm": "nWc,wcm->nWcm",
    "depthwise_conv_2d_nhwc_hwc": "nHWc,hwc->nHWc",
    "depthwise_conv_2d_nchw_chw": "ncHW,chw->ncHW",
    "depthwise_conv_2d_nhwc_hwcm": "nHWc,hwcm->nHWcm",
    "depthwise_conv_3d_ndhwc_dhwc": "nDHWc,dhwc->nDHWc",
    "depthwise_conv_3d_ncdhw_cdhw": "ncDHW,cdhw->ncDHW",
    "depthwise_conv_3d_ndhwc_dhwcm": "nDHWc,dhwcm->nDHWcm",
}
_QUANTIZED = (
    *("conv_2d_nhwc_hwcf", "conv_2d_nhwc_fhwc", "conv_2d_nchw_fchw", "conv_2d_ngchw_gfchw"),
    *("conv_2d_nhwgc_gfhwc", "conv_3d_ndhwc_dhwcf"),
    *("depthwise_conv_2d_nhwc_hwc", "depthwise_conv_2d_nhwc_hwcm"),
)
_POOLING_LAYOUTS = {
    "nwc": ("nWc,w->nWc", "sum max min max_unsigned min_unsigned"),
    "ncw": ("ncW,w->ncW", "sum max"),
    "nhwc": ("nHWc,hw->nHWc", "sum max min max_unsigned min_unsigned"),
    "nchw": ("ncHW,hw->ncHW", "sum max"),
    "ndhwc": ("nDHWc,dhw->nDHWc", "sum max min"),
}
_POOLINGS: dict[str, Formula] = {
    "sum": lambda x, _, total: _add(total, x),
    "max": lambda x, _, best: best.maximum(x),
    "min": lambda x, _, best: best.minimum(x),
}


def _define(name: str, base: type[FormulaOp], formula: Formula, **members: Any) -> None:
    members["formula"] = staticmethod(formula)
    new_class(name, (base,), {"name": f"linalg.{name}"}, lambda body: body.update(members))


def _define_all() -> None:
    def with_zero_points(subscripts: str) -> str:
        return subscripts.replace("->", ",,->")

    for name, subscripts in _MATMULS.items():
        _define(name, MatmulLike, _multiply_add, subscripts=subscripts)
    for name in "matmul", "batch_matmul":
        _define(
            f"quantized_{name}", IndexedOp, _quantized, subscripts=with_zero_points(_MATMULS[name])
        )
    for name, subscripts in _PRODUCTS.items():
        _define(name, IndexedOp, _multiply_add, subscripts=subscripts)
    for name, subscripts in _CONVOLUTIONS.items():
        _define(name, WindowedOp, _multiply_add, subscripts=subscripts)
    for name in _QUANTIZED:
        _define(
            f"{name}_q", WindowedOp, _quantized, subscripts=with_zero_points(_CONVOLUTIONS[name])
        )
    for layout, (subscripts, kinds) in _POOLING_LAYOUTS.items():
        for kind in kinds.split():
            members = {"subscripts": subscripts, "unsigned": kind.endswith("unsigned")}
            _define(f"pooling_{layout}_{kind}", WindowedOp, _POOLINGS[kind[:3]], **members)
    # Upstream had one op for each of these before `linalg.elementwise`.
    for name, formula in _POINTWISE.items():
        _define(name.removesuffix("_signed"), PointwiseOp, formula)
    _define("copy", PointwiseOp, lambda x, _: x)


_define_all()
