"""Compiled loops, branches, calls and host accesses, against the interpreter."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from support.compiled import compile_verified
from support.heap import peak_memory
from support.mlir import cases, parse

import tensmith
from tensmith.compiler import interpreter
from tensmith.compiler.ir.passes import run_passes
from tensmith.compiler.rewriting.normalize import Normalize

CASES = cases(Path(__file__).parent / "cases" / "control_flow.mlir")


def load(text, **options):
    return tensmith.load(compile_verified(parse(text)), **options)


def case_named(name):
    return next(case.values[0] for case in CASES if case.id == name)


def argument(spec, length, count, rng):
    if spec.scalar:
        return np.asarray(count % 2 if spec.dtype == bool else count, spec.dtype)
    shape = [size if isinstance(size, int) else length for size in spec.shape]
    return rng.integers(-9, 10, shape).astype(spec.dtype)


@pytest.mark.parametrize("text", CASES)
def test_agrees_with_the_interpreter(text):
    reference, rng = parse(text), np.random.default_rng(0)
    run_passes(reference, [Normalize()])
    program = compile_verified(parse(text))
    for threads in 1, 2:
        with tensmith.load(program, threads=threads) as model:
            [(name, function)] = model.functions.items()
            for length, count in itertools.product([9, 0, 1, 9], [3, 0, 2]):
                inputs = [argument(spec, length, count, rng) for spec in function.inputs]
                kept = [array.copy() for array in inputs]
                results = function(*inputs)
                results = results if isinstance(results, tuple) else [results]
                expected = interpreter.run(reference, name, kept)
                for actual, wanted in zip([*results, *inputs], [*expected, *kept], strict=True):
                    np.testing.assert_array_equal(actual, wanted, strict=True)
                for a, b in itertools.combinations([*results, *inputs], 2):
                    assert not np.shares_memory(a, b)


def test_a_loop_needs_no_more_memory_for_more_iterations():
    x = np.zeros(1 << 16, np.float32)
    with load(case_named("swapped_slots")) as model:
        peak, _ = peak_memory(model, x, x, 200)
    assert 2 * x.nbytes < peak < 10 * x.nbytes


def test_a_loop_records_once_for_all_its_iterations():
    x = np.zeros(5, np.float32)
    with load(case_named("swapped_slots")) as model:
        device = model.functions["swapped_slots"].machine.resources.device
        model(x, x, 1)
        before = device.counters
        model(x, x, 20)
        assert device.counters.command_buffers_recorded == before.command_buffers_recorded
        assert device.counters.dispatches_run >= before.dispatches_run + 20


def test_globals_keep_their_values_between_calls():
    text = """
    util.global private mutable @total = dense<[1.0, 2.0]> : tensor<2xf32>
    util.global private mutable @calls = 10 : i32
    func.func @main(%x: tensor<2xf32>) -> (tensor<2xf32>, i32) {
      %old = util.global.load @total : tensor<2xf32>
      %new = arith.addf %old, %x : tensor<2xf32>
      util.global.store %new, @total : tensor<2xf32>
      %one = arith.constant 1 : i32
      %calls = util.global.load @calls : i32
      %more = arith.addi %calls, %one : i32
      util.global.store %more, @calls : i32
      return %new, %more : tensor<2xf32>, i32
    }"""
    with load(text) as model:
        first, _ = model(np.ones(2, np.float32))
        first[:] = -1
        second, calls = model(np.ones(2, np.float32))
    assert (second.tolist(), calls) == ([3, 4], 12)


OUT_OF_RANGE = {
    "an index is out of range in gather": """
      %e = tensor.extract %x[%i] : tensor<4xf32> loc("gather")
      %y = tensor.from_elements %e, %e : tensor<2xf32>""",
    "a slice is out of range in window": """
      %s = tensor.extract_slice %x[%i] [2] [1] : tensor<4xf32> to tensor<2xf32> loc("window")
      %y = arith.negf %s : tensor<2xf32>""",
}


@pytest.mark.parametrize("message", OUT_OF_RANGE)
def test_a_bad_index_names_the_layer_and_the_next_call_works(message):
    text = f"""
    func.func @main(%x: tensor<4xf32>, %i: index) -> tensor<2xf32> {{ {OUT_OF_RANGE[message]}
      return %y : tensor<2xf32>
    }}"""
    x = np.arange(4, dtype=np.float32)
    with load(text) as model:
        for index in -1, 4, 2**40, 4:
            with pytest.raises(tensmith.RunError, match=message):
                model(x, index)
        assert abs(model(x, 2)[0]) == 2


def test_impossible_sizes_are_run_errors():
    text = """
    func.func @main(%n: index) -> tensor<?x?xf32> {
      %one = arith.constant 1.0 : f32
      %empty = tensor.empty(%n, %n) : tensor<?x?xf32>
      %filled = linalg.fill ins(%one : f32) outs(%empty : tensor<?x?xf32>) -> tensor<?x?xf32>
      return %filled : tensor<?x?xf32>
    }"""
    with load(text) as model:
        with pytest.raises(tensmith.RunError, match="a size is negative"):
            model(-2)
        with pytest.raises(tensmith.RunError, match="out of memory"):
            model(2**24)
        with pytest.raises(tensmith.RunError):
            model(2**32)  # The count of elements would wrap round to 0.
        assert model(2).tolist() == [[1, 1], [1, 1]]


def test_each_kernel_failure_has_its_own_message():
    def gather(name, source):
        return f"""
        %{name} = linalg.generic {{indexing_maps = [#id, #id], iterator_types = ["parallel"]}}
            ins(%{source} : tensor<1xi64>) outs(%empty : tensor<1xi64>) {{
        ^bb0(%at: i64, %unused: i64):
          %i = arith.index_cast %at : i64 to index
          %e = tensor.extract %table[%i] : tensor<3xi64> loc("{name}")
          linalg.yield %e : i64
        }} -> tensor<1xi64> loc("{name}")"""

    text = f"""
    #id = affine_map<(d0) -> (d0)>
    func.func @main(%table: tensor<3xi64>, %x: tensor<1xi64>) -> tensor<1xi64> {{
      %empty = tensor.empty() : tensor<1xi64>
      {gather("first", "x")}
      %hidden = util.optimization_barrier %first : tensor<1xi64>
      {gather("second", "hidden")}
      return %second : tensor<1xi64>
    }}"""
    table = np.array([1, 0, 7])
    with load(text) as model:
        for index, layer in (3, "first"), (2, "second"):
            with pytest.raises(tensmith.RunError, match=layer):
                model(table, np.array([index]))
        assert model(table, np.array([0])) == [0]


def test_buffers_between_host_reads_are_freed_after_their_last_use():
    type = "tensor<65536xf32>"
    steps = "".join(
        f"""
      %e{n} = tensor.extract %x{n}[%c0] : {type}
      %s{n} = tensor.splat %e{n} : {type}
      %sum{n} = arith.addf %x{n}, %s{n} : {type}
      %even{n} = tensor.extract_slice %sum{n}[0] [32768] [2] : {type} to tensor<32768xf32>
      %x{n + 1} = tensor.concat dim(0) %even{n}, %even{n}
          : (tensor<32768xf32>, tensor<32768xf32>) -> {type}"""
        for n in range(16)
    )
    text = f"""func.func @main(%x0: {type}) -> {type} {{
      %c0 = arith.constant 0 : index {steps}
      return %x16 : {type}
    }}"""
    x = np.ones(65536, np.float32)
    with load(text) as model:
        peak, y = peak_memory(model, x)
    assert (y == 2**16).all()
    assert x.nbytes < peak < 6 * x.nbytes


def test_loops_that_have_ended_keep_no_buffers():
    type = "tensor<65536xf32>"
    loops = "".join(
        f"""
      %x{n + 1} = scf.for %i{n} = %c0 to %count step %c1 iter_args(%old{n} = %x{n}) -> {type} {{
        %e = tensor.extract %old{n}[%c0] : {type}
        %s = tensor.splat %e : {type}
        %sum = arith.addf %old{n}, %s : {type}
        %even = tensor.extract_slice %sum[0] [32768] [2] : {type} to tensor<32768xf32>
        %new = tensor.concat dim(0) %even, %even : (tensor<32768xf32>, tensor<32768xf32>) -> {type}
        %big = arith.cmpf ogt, %e, %zero : f32
        %chosen = scf.if %big -> {type} {{ scf.yield %new : {type} }}
          else {{ scf.yield %sum : {type} }}
        scf.yield %chosen : {type}
      }}"""
        for n in range(10)
    )
    text = f"""func.func @main(%x0: {type}, %count: index) -> {type} {{
      %zero = arith.constant 0.0 : f32
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index {loops}
      return %x10 : {type}
    }}"""
    x = np.ones(65536, np.float32)
    with load(text) as model:
        peak, y = peak_memory(model, x, 2)
    assert (y == 2**20).all()
    assert x.nbytes < peak < 7 * x.nbytes
