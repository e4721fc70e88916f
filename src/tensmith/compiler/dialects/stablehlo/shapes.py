"""The ops that make, move and pick elements."""

from typing import ClassVar

from tensmith.compiler.dialects.stablehlo.base import HloOp, Record, ScalarCodeOp, Sizes
from tensmith.compiler.ir import DenseArray, Property
from tensmith.compiler.ir.kinds import TENSOR
from tensmith.compiler.ir.text import Parser, Parts


class ShapeOp(HloOp):
    result_kinds = (TENSOR,)
    syntax: ClassVar[str | None] = "$inputs attr-dict : signature"


class IotaOp(ShapeOp, name="stablehlo.iota"):
    iota_dimension = Property[int]()
    syntax = "dim = $iota_dimension attr-dict : type(results)"


class DynamicIotaOp(ShapeOp, name="stablehlo.dynamic_iota"):
    iota_dimension = Property[int]()
    syntax = "$inputs, dim = $iota_dimension attr-dict : signature"


class AlongAxisOp(ShapeOp):
    dimension = Property[int]()
    syntax = "$inputs, dim = $dimension attr-dict : signature"


class ConcatenateOp(AlongAxisOp, name="stablehlo.concatenate"): ...


class GetDimensionSizeOp(AlongAxisOp, name="stablehlo.get_dimension_size"): ...


class SetDimensionSizeOp(AlongAxisOp, name="stablehlo.set_dimension_size"): ...


class ReshapeOp(ShapeOp, name="stablehlo.reshape"): ...


class DynamicReshapeOp(ShapeOp, name="stablehlo.dynamic_reshape"): ...


class BroadcastOp(ShapeOp, name="stablehlo.broadcast"):
    broadcast_sizes = Sizes()
    syntax = "$inputs, sizes = $broadcast_sizes attr-dict : signature"


class BroadcastInDimOp(ShapeOp, name="stablehlo.broadcast_in_dim"):
    broadcast_dimensions = Sizes()
    syntax = "$inputs, dims = $broadcast_dimensions attr-dict : signature"


class DynamicBroadcastInDimOp(BroadcastInDimOp, name="stablehlo.dynamic_broadcast_in_dim"): ...


class TransposeOp(ShapeOp, name="stablehlo.transpose"):
    permutation = Sizes()
    syntax = "$inputs, dims = $permutation attr-dict : signature"


class ReverseOp(ShapeOp, name="stablehlo.reverse"):
    dimensions = Sizes()
    syntax = "$inputs, dims = $dimensions attr-dict : custom(types)"


class PadOp(ShapeOp, name="stablehlo.pad"):
    edge_padding_low = Sizes()
    edge_padding_high = Sizes()
    interior_padding = Sizes()
    syntax = (
        "$inputs, low = $edge_padding_low, high = $edge_padding_high, "
        "interior = $interior_padding attr-dict : signature"
    )


class DynamicPadOp(ShapeOp, name="stablehlo.dynamic_pad"): ...


class SliceOp(ShapeOp, name="stablehlo.slice"):
    start_indices = Sizes()
    limit_indices = Sizes()
    strides = Sizes()
    syntax = None
    input_syntax = "$inputs custom(ranges) attr-dict : signature"

    @classmethod
    def parse_ranges(cls, parser: Parser, parts: Parts) -> None:
        def bounds() -> tuple[int, int, int]:
            start = parser.integer()
            parser.expect(":")
            return start, parser.integer(), parser.integer() if parser.accept(":") else 1

        ranges = parser.enclosed("[", bounds, "]")
        for n, key in enumerate(cls.properties):
            parts.attributes[key] = DenseArray(tuple(entry[n] for entry in ranges))


class RealDynamicSliceOp(ShapeOp, name="stablehlo.real_dynamic_slice"): ...


class DynamicSliceOp(ShapeOp, name="stablehlo.dynamic_slice"):
    slice_sizes = Sizes()
    syntax = "$inputs, sizes = $slice_sizes attr-dict : signature"


class DynamicUpdateSliceOp(ShapeOp, name="stablehlo.dynamic_update_slice"): ...


class DynamicGatherOp(HloOp, name="stablehlo.dynamic_gather"):
    dimension_numbers = Record(
        "stablehlo.gather",
        """offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims
        start_index_map index_vector_dim""",
    )


class GatherOp(DynamicGatherOp, name="stablehlo.gather"):
    slice_sizes = Sizes()


class TorchIndexSelectOp(HloOp, name="stablehlo.torch_index_select"):
    dim = Property[int]()
    batch_dims = Property[int]()


class ScatterOp(ScalarCodeOp, name="stablehlo.scatter"):
    scatter_dimension_numbers = Record(
        "stablehlo.scatter",
        """update_window_dims inserted_window_dims input_batching_dims scatter_indices_batching_dims
        scatter_dims_to_operand_dims index_vector_dim""",
    )
