"""The rules that hold for all ops, and a case of each kind that an op states for itself."""

import pytest
from support.mlir import assert_refused, parse

from tensmith.compiler import mlir
from tensmith.compiler.dialects import math
from tensmith.compiler.ir import Builder, Diagnostic

FUNCTION = """
!t = tensor<4x6xf32>
memref.global @g : memref<2xf32>
func.func @f(%x: f32, %i: index, %c: i1, %t: !t, %v: tensor<4xf32>, %m: memref<4xf32>) {{
  {}
  return
}}
"""
COPY = "{ ^bb0(%a: f32, %b: f32): linalg.yield %a : f32 } -> tensor<4xf32>"


def generic(maps, iterators='"parallel"'):
    traits = f"{{indexing_maps = [{maps}], iterator_types = [{iterators}]}}"
    return f"linalg.generic {traits} ins(%t : !t) outs(%v : tensor<4xf32>) {COPY}"


REFUSED = {
    "%0 = math.exp %0 : f32": "definition does not reach",
    "cf.cond_br %c, ^a, ^b\n^a: %0 = math.exp %x : f32\ncf.br ^b\n^b: math.exp %0 : f32": (
        "does not reach"
    ),
    "return": "must be the last op",
    "math.exp %x : f32\n^a:": "does not end in 'func.return'",
    "scf.execute_region { func.return }": "cannot end a block of 'scf.execute_region'",
    "scf.execute_region { ^a: cf.br ^a }": "branches to the entry block",
    "scf.if %c { cf.br ^a\n^a: scf.yield }": "only one block",
    "cf.br ^a(%x : f32)\n^a:": "operands for successor #0 to be (), but found (f32)",
    "return %x : f32\n^a:": "expects its operands to be (), but found (f32), in @f",
    "call @absent() : () -> ()": "@absent, which is not defined",
    "call @g() : () -> ()": "which is a 'memref.global'",
    "call @f() : () -> ()": "expects its operands to be (f32, index",
    "memref.get_global @g : memref<3xf32>": "expects its type to be memref<2xf32>",
    '"math.exp"(%x, %x) : (f32, f32) -> f32': "the number of operands to be 1",
    '"math.exp"(%x) : (f32) -> f64': "expects its results to be (f32)",
    '"math.exp"(%x) ({}) : (f32) -> f32': "the number of regions to be 0",
    '"memref.alloc"() : () -> memref<f32>': "'operandSegmentSizes' to give the sizes of 2 groups",
    '"arith.cmpf"(%x, %x) : (f32, f32) -> i1': "needs the attribute 'predicate'",
    '"arith.cmpf"(%x, %x) <{predicate = "oeq"}> : (f32, f32) -> i1': "wrong kind of value",
    "tensor.extract %m[%i] : memref<4xf32>": "expects 'tensor' to be a tensor",
    "arith.addi %x, %x : f32": "to be a signless integer",
    "arith.extf %x : f32 to f16": "cannot cast f32 to f16",
    "tensor.extract %t[%i] : !t": "the number of indices to be 2",
    "tensor.empty() : tensor<?xf32>": "the number of dynamic sizes to be 1",
    "tensor.cast %t : !t to tensor<?x5xf32>": "shape [4, 6], but found [?, 5]",
    "tensor.extract_slice %t[0, 1] [4, 3] [1, 3] : !t to tensor<4x3xf32>": (
        "out of bounds along axis 1"
    ),
    "tensor.extract_slice %t[0, 0] [4, 2] [1, 1] : !t to tensor<4xf32>": "sizes that do not match",
    "tensor.collapse_shape %t [[1, 0]] : !t into tensor<24xf32>": "split the 2 axes into runs",
    "tensor.collapse_shape %t [[0, 1]] : !t into tensor<25xf32>": "shape [24]",
    "tensor.concat dim(0) %t, %t : (!t, !t) -> tensor<9x6xf32>": "the joined axis to be 8",
    "scf.if %c -> f32 { scf.yield %x : f32 }": "needs an else branch",
    "scf.for %j = %i to %i step %i iter_args(%a = %x) -> f32 {}": "the yielded values to be (f32)",
    "tensor.parallel_insert_slice %t into %t[0, 0] [4, 6] [1, 1] : !t into !t": (
        "belongs in an in_parallel"
    ),
    "linalg.index 0 : index": "belongs in a structured op",
    "linalg.fill ins(%i : index) outs(%t : !t) -> !t": "the value's type to be f32",
    "linalg.copy ins(%v : tensor<4xf32>) outs(%m : memref<4xf32>)": "either tensors or memrefs",
    "linalg.matmul ins(%t, %t : !t, !t) outs(%t : !t) -> !t": (
        "runs loop d2 6 times, but operand #1 has 4"
    ),
    "linalg.transpose ins(%t : !t) outs(%t : !t) permutation = [0, 0]": "distinct axes",
    "linalg.pack %v inner_dims_pos = [0] inner_tiles = [6] into %t : tensor<4xf32> -> !t": (
        "needs a padding value"
    ),
    generic("affine_map<(d) -> (d, d * 2)>, affine_map<(d) -> (d)>"): (
        "reaches index 6 of operand #0"
    ),
    generic("affine_map<(d) -> (d)>, affine_map<(d) -> (d)>"): (
        "map #0 to take 1 loops to 2 indices"
    ),
    generic(
        "affine_map<(d, e) -> (d, d + e)>, affine_map<(d, e) -> (d)>", '"parallel", "reduction"'
    ): ("whose extent no operand's axis gives"),
    "vector.transfer_read %v[%i], %x : tensor<4xf32>, vector<2x2xf32>": "a map of the wrong ranks",
}


@pytest.mark.parametrize("body", REFUSED)
def test_broken_rules(body):
    assert_refused(FUNCTION.format(body), REFUSED[body])


def test_symbols_are_unique():
    assert_refused("func.func private @f()\nfunc.func private @f()", "redefines the symbol @f")


def test_an_isolated_op_sees_nothing_outside():
    outer, function = parse("%0 = arith.constant 1.0 : f32\nfunc.func @f() { return }").body
    Builder.at_start(function.body).insert(math.ExpOp(outer.result))
    with pytest.raises(Diagnostic, match="definition does not reach"):
        mlir.verify(function.parent_op)


def test_a_nested_op_can_be_verified_by_itself():
    module = parse(FUNCTION.format("scf.if %c { math.exp %x : f32 }"))
    branch = module.body.last.body.first
    mlir.verify(branch)
    branch.body.first.result.type = branch.condition.type
    with pytest.raises(Diagnostic, match="expects its results"):
        mlir.verify(branch)
