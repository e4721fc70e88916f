"""Calls, tuples and tokens, and the ops that are read only so that they can be refused by name."""

from collections.abc import Mapping

from tensmith.compiler.dialects.builtin import resolve
from tensmith.compiler.dialects.func import FunctionLike
from tensmith.compiler.dialects.rules import types_of
from tensmith.compiler.dialects.stablehlo.base import Case, HloOp, Int32, RegionOp, Sizes, define
from tensmith.compiler.ir import Attribute, Operation, Property, SymbolRef, require_equal
from tensmith.compiler.ir.text import Parser, Parts


class CompositeOp(HloOp, name="stablehlo.composite"):
    """A call that also says what it computes."""

    composite_name = Property[str]("name")
    composite_attributes = Property[dict[str, Attribute]](default={})
    decomposition = Property[SymbolRef]()
    syntax = "$composite_name $inputs attr-dict : signature"

    def verify_symbols(self, symbols: Mapping[str, Operation]) -> None:
        signature = resolve(symbols, self.decomposition, FunctionLike).function_type
        require_equal("its operands", types_of(self.operands), list(signature.inputs))
        require_equal("its results", types_of(self.results), list(signature.results))


class CustomCallOp(HloOp, name="stablehlo.custom_call"):
    pure = False
    call_target_name = Property[str]()
    called_computations = Property[tuple[SymbolRef, ...]](default=())
    syntax = "symbol($call_target_name)($inputs) attr-dict : signature"

    def verify_symbols(self, symbols: Mapping[str, Operation]) -> None:
        for callee in self.called_computations:
            resolve(symbols, callee, FunctionLike)


class OptimizationBarrierOp(HloOp, name="stablehlo.optimization_barrier"):
    input_syntax = "attr-dict custom(passed)"

    @classmethod
    def parse_passed(cls, parser: Parser, parts: Parts) -> None:
        parts.groups["inputs"] = values = parser.values()
        for token in [":"] if values else "()":
            parser.expect(token)
        parts.results = parser.types_of(values)


class PackingOp(HloOp):
    input_syntax = "$inputs attr-dict : type(results)"


define("stablehlo", PackingOp, "after_all create_token partition_id replica_id tuple")


class GetTupleElementOp(HloOp, name="stablehlo.get_tuple_element"):
    index = Int32()
    syntax = "$inputs[$index] attr-dict : signature"


class FftOp(HloOp, name="stablehlo.fft"):
    fft_type = Case("fft_type", "FFT IFFT RFFT IRFFT")
    fft_length = Sizes()
    syntax = "$inputs, type = $fft_type, length = $fft_length attr-dict : signature"


class RngOp(HloOp, name="stablehlo.rng"):
    pure = False
    rng_distribution = Case("rng_distribution", "UNIFORM NORMAL")
    syntax = "$inputs, distribution = $rng_distribution attr-dict : signature"


class RngBitGeneratorOp(HloOp, name="stablehlo.rng_bit_generator"):
    rng_algorithm = Case("rng_algorithm", "DEFAULT THREE_FRY PHILOX")
    syntax = "$inputs, algorithm = $rng_algorithm attr-dict : signature"


class CommunicationOp(RegionOp):
    pure = False
    region_count = None


define(
    "stablehlo",
    CommunicationOp,
    """all_gather all_reduce all_to_all async_done async_start collective_broadcast
    collective_permute collective_reduce cross-replica-sum infeed outfeed recv reduce_scatter
    send""",
)
