"""Matrix products, convolutions, solvers and batch normalisation."""

import re
from typing import TypeAlias

import numpy as np

from tensmith.compiler import ir
from tensmith.compiler.dialects.stablehlo.base import Axes, Case, HloOp, Record, Sizes, define
from tensmith.compiler.ir.text import Parser, Parts

Layouts: TypeAlias = tuple[Axes, ...]
"""For input, kernel and output: the axes in the order batch or filter, feature, spatial ones."""

_LIST = r"\[([\w\s,]*+)\]"
_LAYOUTS = re.compile(rf"{_LIST}\s*x\s*{_LIST}\s*->\s*{_LIST}", re.ASCII)
_RAW_FIELDS = (
    *("input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"),
    *("kernel_output_feature_dimension", "kernel_input_feature_dimension"),
    "kernel_spatial_dimensions",
    *("output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"),
)
_WINDOW_KEYS = {
    "stride": "window_strides",
    "lhs_dilate": "lhs_dilation",
    "rhs_dilate": "rhs_dilation",
}


class DotOp(HloOp, name="stablehlo.dot"):
    input_syntax = "$inputs custom(options) attr-dict : signature"

    @classmethod
    def parse_options(cls, parser: Parser, parts: Parts) -> None:
        while parser.accept(","):
            start, key = parser.position, parser.identifier()
            parser.expect("=")
            if not cls.parse_option(parser, parts, key):
                raise parser.error(f"'{cls.name}' has no option '{key}'", start)

    @classmethod
    def parse_option(cls, parser: Parser, parts: Parts, key: str) -> bool:
        if key == "precision":
            cases = parser.enclosed("[", parser.identifier, "]")
            config = tuple(ir.DialectAttr("stablehlo", f"precision {case}") for case in cases)
            parts.attributes["precision_config"] = config
        return key == "precision"


class DotGeneralOp(DotOp, name="stablehlo.dot_general"):
    dot_dimension_numbers = Record(
        "stablehlo.dot",
        """lhs_batching_dimensions rhs_batching_dimensions
        lhs_contracting_dimensions rhs_contracting_dimensions""",
    )

    @classmethod
    def parse_option(cls, parser: Parser, parts: Parts, key: str) -> bool:
        if key == "algorithm":
            parts.attributes[key] = ir.DialectAttr("stablehlo.dot_algorithm", parser.angled())
        elif key in ("batching_dims", "contracting_dims"):
            left = parser.enclosed("[", parser.integer, "]")
            parser.expect("x")
            right = parser.enclosed("[", parser.integer, "]")
            role = key.removesuffix("_dims")
            fields = f"lhs_{role}_dimensions = {left}, rhs_{role}_dimensions = {right}"
            earlier = parts.attributes.get("dot_dimension_numbers")
            body = f"{earlier.body}, {fields}" if earlier else fields
            parts.attributes["dot_dimension_numbers"] = ir.DialectAttr("stablehlo.dot", body)
        else:
            return super().parse_option(parser, parts, key)
        return True


class EinsumOp(HloOp, name="stablehlo.einsum"):
    einsum_config = ir.Property[str]()
    syntax = "$inputs, config = $einsum_config attr-dict : signature"


class UnaryEinsumOp(EinsumOp, name="stablehlo.unary_einsum"): ...


class _ConvolutionLayouts(ir.Property[Layouts]):
    """`#stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>`, or `raw` and a field for each role."""

    def decode(self, attribute: ir.DialectAttr) -> Layouts:
        body = attribute.body or ""
        if lists := _LAYOUTS.fullmatch(body):
            return tuple(map(_layout, lists.groups(), ("bf", "oi", "bf")))
        fields = [*Record("", " ".join(_RAW_FIELDS)).decode(attribute).values()]
        return tuple(sum(fields[n : n + 3], ()) for n in (0, 3, 6))

    def admits(self, attribute: ir.Attribute) -> bool:
        if not isinstance(attribute, ir.DialectAttr) or attribute.name != "stablehlo.conv":
            return False
        layouts = self.decode(attribute)
        axes = list(range(max(len(layouts[0]), 2)))
        return all(sorted(layout) == axes for layout in layouts)

    def parse(self, parser: Parser) -> ir.Attribute:
        return ir.DialectAttr("stablehlo.conv", parser.take(_LAYOUTS, "dimension numbers")[0])


def _layout(text: str, roles: str) -> Axes:
    axes = {label.strip(): axis for axis, label in enumerate(text.split(","))}
    return tuple(axes.get(label, -1) for label in (*roles, *map(str, range(text.count(",") - 1))))


class DynamicConvOp(HloOp, name="stablehlo.dynamic_conv"):
    dimension_numbers = _ConvolutionLayouts()
    window_strides = Sizes(required=False)
    lhs_dilation = Sizes(required=False)
    rhs_dilation = Sizes(required=False)
    window_reversal = ir.Property[ir.DenseArray | ir.DenseElements | None](default=None)
    feature_group_count = ir.Property[int]()
    batch_group_count = ir.Property[int]()
    input_syntax = (
        "($inputs) dim_numbers = $dimension_numbers, window = custom(window) attr-dict : signature"
    )

    @classmethod
    def parse_window(cls, parser: Parser, parts: Parts) -> None:
        def entry() -> None:
            start, key = parser.position, parser.identifier()
            parser.expect("=")
            if key == "pad":
                parts.attributes["padding"] = _parse_padding(parser)
            elif key == "reverse":
                flags = parser.enclosed("[", lambda: bool(parser.attribute()), "]")
                parts.attributes["window_reversal"] = ir.DenseArray(tuple(flags), ir.types.i1)
            elif key in _WINDOW_KEYS:
                parts.attributes[_WINDOW_KEYS[key]] = Sizes().parse(parser)
            else:
                raise parser.error(f"a window has no '{key}'", start)

        parser.enclosed("{", entry, "}")


def _parse_padding(parser: Parser) -> ir.DenseElements:
    start = parser.position
    pairs = parser.enclosed("[", lambda: parser.enclosed("[", parser.integer, "]"), "]")
    if any(len(pair) != 2 for pair in pairs):
        raise parser.error("expected two widths for each axis", start)
    return ir.DenseElements(np.array(pairs, np.int64).reshape(-1, 2))


class ConvolutionOp(DynamicConvOp, name="stablehlo.convolution"):
    padding = ir.Property[ir.DenseElements | None](default=None)


class CholeskyOp(HloOp, name="stablehlo.cholesky"):
    lower = ir.Property[bool](default=False)
    syntax = "$inputs{, lower = $lower} attr-dict : custom(types)"


class TriangularSolveOp(HloOp, name="stablehlo.triangular_solve"):
    left_side = ir.Property[bool]()
    lower = ir.Property[bool]()
    unit_diagonal = ir.Property[bool]()
    transpose_a = Case("transpose", "NO_TRANSPOSE TRANSPOSE ADJOINT")


class BatchNormOp(HloOp):
    epsilon = ir.Property[ir.FloatAttr]()
    feature_index = ir.Property[int]()


define("stablehlo", BatchNormOp, "batch_norm_grad batch_norm_inference batch_norm_training")
