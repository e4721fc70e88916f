"""What the compiler's own pipeline relies on."""

import numpy as np
import pytest

from tensmith.compiler import interpreter, mlir
from tensmith.compiler.bufferize import EliminateEmptyTensors, OneShotBufferize
from tensmith.compiler.dialects import arith, func, linalg, memref, tensor, tsm
from tensmith.compiler.dialects.bufferization import WRITABLE
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.ir import AffineMap, Builder, DenseElements, Location, TensorType, types

X = np.arange(8, dtype=np.float32).reshape(2, 4)


class Graph:
    """A function of the read-only input `x`, built layer by layer."""

    def __init__(self):
        self.module = ModuleOp()
        self.main = self.module.body.insert(
            func.FuncOp("main", [TensorType(X.shape, types.f32)], [])
        )
        self.main.arg_attrs = ({WRITABLE: False, tsm.NAME: "x"},)
        self.builder = Builder(self.main.body)
        [self.x] = self.main.body.arguments

    def empty(self, *shape):
        return self.builder.emit(tensor.EmptyOp(shape, types.f32))

    def add(self, layer, source, output=None, updated=False, elementwise=False):
        """`source` plus itself, or plus the old output."""
        builder = self.builder
        op = tsm.DispatchOp([source], [output or self.empty(*source.shaped.shape)])
        op.updated, op.elementwise = (1,) * updated, (0,) * elementwise
        op.location = Location(layer)

        def body(x, old):
            return builder.emit(arith.AddFOp(x, old if updated else x))

        with builder.inside(op.body) as (x, old):
            sum = linalg.generic(builder, [x], [old], [AffineMap.identity(2)] * 2, body)
            builder.insert(tsm.YieldOp(sum.results))
        return builder.emit(op)

    def concat(self, *parts):
        whole = self.empty(2, sum(part.shaped.shape[1] for part in parts))
        start = 0
        for part in parts:
            sizes = part.shaped.shape
            whole = self.builder.emit(tensor.InsertSliceOp(part, whole, [0, start], sizes, [1, 1]))
            start += sizes[1]
        return whole

    def bufferize(self, *results, trace_slices=True):
        """The number of allocations, and the reason for each copy."""
        self.builder.insert(func.ReturnOp(results))
        self.main.update_type()
        expected = interpreter.run(self.module, "main", [X])
        EliminateEmptyTensors().run(self.module)
        OneShotBufferize(
            bufferize_function_boundaries=True,
            function_boundary_type_conversion="identity-layout-map",
            trace_slices=trace_slices,
        ).run(self.module)
        mlir.verify(self.module)
        frozen = np.broadcast_to(X, X.shape)
        np.testing.assert_equal(interpreter.run(self.module, "main", [frozen]), expected)
        reasons = [copy.copy_reason for copy in self.module.find(memref.CopyOp)]
        return len(self.module.find(memref.AllocOp)), reasons


@pytest.fixture
def graph():
    return Graph()


@pytest.mark.parametrize(("elementwise", "allocations"), [(True, 1), (False, 2)])
def test_an_elementwise_input_shares_the_outputs_buffer(graph, elementwise, allocations):
    a = graph.add("a", graph.x)
    assert graph.bufferize(graph.add("b", a, a, elementwise=elementwise)) == (allocations, [])


def test_a_copy_names_the_layers_that_conflict(graph):
    a = graph.add("embed", graph.x)
    b = graph.add("update", graph.x, a, updated=True)
    reason = (
        "layer 'update' would overwrite the result of layer 'embed', which layer 'skip' still reads"
    )
    assert graph.bufferize(b, graph.add("skip", a)) == (3, [reason])


def test_a_copy_names_the_input_that_it_protects(graph):
    result = graph.add("update", graph.add("a", graph.x), graph.x, updated=True)
    reason = "layer 'update' would overwrite the input 'x', which is read-only"
    assert graph.bufferize(result) == (2, [reason])


def test_an_output_that_is_overwritten_is_not_copied(graph):
    assert graph.bufferize(graph.add("a", graph.x, graph.x, elementwise=True)) == (1, [])


@pytest.mark.parametrize(("trace_slices", "copies"), [(True, 0), (False, 1)])
def test_a_layer_reads_one_part_of_a_concatenation_and_writes_the_next(graph, trace_slices, copies):
    a = graph.add("a", graph.x)
    whole = graph.concat(a, graph.add("b", a))
    allocations, reasons = graph.bufferize(whole, trace_slices=trace_slices)
    assert (allocations, len(reasons)) == (1 + copies, copies)


def test_nested_concatenations_share_one_buffer(graph):
    whole = graph.add("stem", graph.x)
    for n in range(3):
        whole = graph.concat(whole, graph.add(f"dense{n}", whole))
    assert graph.bufferize(whole) == (1, [])


@pytest.mark.parametrize(("offsets", "sizes", "copies"), [([1, 0], [1, 4], 0), ([0, 1], [2, 2], 1)])
def test_a_reshape_copies_only_what_is_not_contiguous(graph, offsets, sizes, copies):
    part = graph.builder.emit(tensor.ExtractSliceOp(graph.x, offsets, sizes, [1, 1]))
    reshaped = graph.builder.emit(tsm.ReshapeOp(part, [4, 1]))
    _, reasons = graph.bufferize(graph.add("a", reshaped))
    assert reasons == ["tsm.reshape reshapes a tensor that may not be contiguous"] * copies


def test_constants_become_globals_of_the_same_memory(graph):
    arrays = [X + 1, X + 1, X + 2]
    constants = [graph.builder.emit(arith.ConstantOp(DenseElements(array))) for array in arrays]
    graph.bufferize(*constants)
    second, first = (op.initial_value.array for op in graph.module.find(memref.GlobalOp))
    assert np.shares_memory(first, arrays[0])
    assert np.shares_memory(second, arrays[2])


def test_long_chains_need_no_recursion(graph):
    value = graph.add("first", graph.x)
    for _ in range(1500):
        value = graph.builder.emit(tensor.CastOp(value, value.type))
    assert graph.bufferize(graph.concat(graph.add("last", value, value, elementwise=True))) == (
        1,
        [],
    )
