"""Whole host programs: how little a call does, and what is made only once."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from support.compiled import compile_verified
from support.mlir import parse, transform
from support.passes import HOST_PASSES

import tensmith
from tensmith.compiler import pipeline
from tensmith.compiler.dialects import hal, util
from tensmith.compiler.host.memoize import OutlineMemoizeRegions
from tensmith.compiler.host.serialize import serialize
from tensmith.formats.bytecode import Module, Opcode

CHAIN = """
func.func @main(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %c0 = arith.constant 0 : index
  %c100 = arith.constant 100 : index
  %n = tensor.dim %x, %c0 : tensor<?x4xf32>
  %fits = arith.cmpi sle, %n, %c100 : index
  cf.assert %fits, "x is too long" {tensmith.input_error}
  %a = arith.addf %x, %x : tensor<?x4xf32>
  %b = util.optimization_barrier %a : tensor<?x4xf32>
  %c = arith.negf %b : tensor<?x4xf32>
  %d = tensor.concat dim(0) %c, %x : (tensor<?x4xf32>, tensor<?x4xf32>) -> tensor<?x4xf32>
  return %d : tensor<?x4xf32>
}"""
STATIC_CHAIN = CHAIN.replace("?x4", "3x4").replace("-> tensor<3x4", "-> tensor<6x4")
STATIC_CHAIN = STATIC_CHAIN.replace("%d : tensor<3x4", "%d : tensor<6x4")


@cache
def compiled(text):
    return compile_verified(parse(text))


def counters(model):
    return model.functions["main"].machine.resources.device.counters


def check_call(model, rows):
    x = np.arange(4 * rows, dtype=np.float32).reshape(rows, 4)
    np.testing.assert_array_equal(model(x), np.concatenate([-2 * x, x]))


def entry_opcodes(program):
    module = Module.from_bytes(program.blobs[program.manifest.families[0].host_program].tobytes())
    [main] = [function for function in module.functions if function.name == "main"]
    return [instruction.opcode for block in main.blocks for instruction in block]


@pytest.mark.parametrize("text", [STATIC_CHAIN, CHAIN], ids=["static", "dynamic"])
def test_a_call_computes_nothing_on_the_host(text):
    lookup = [Opcode.CALL_CACHED] if text == CHAIN else []
    call = [Opcode.ALLOCATE_RESULT, Opcode.ACQUIRE, Opcode.EXECUTE, Opcode.RELEASE, Opcode.RETURN]
    assert sorted(entry_opcodes(compiled(text))) == sorted([Opcode.LOAD_GLOBALS, *lookup, *call])


def test_a_static_model_records_and_prepares_at_load():
    with tensmith.load(compiled(STATIC_CHAIN)) as model:
        loaded = counters(model)
        check_call(model, 3)
        assert loaded.command_buffers_recorded == counters(model).command_buffers_recorded == 1
        assert loaded.executables_prepared == counters(model).executables_prepared == 1


def test_a_dynamic_model_records_once_for_each_shape_from_any_thread():
    with tensmith.load(compiled(CHAIN)) as model, ThreadPoolExecutor(4) as pool:
        for rows in 1, 5, 0, 5, 1:
            check_call(model, rows)
        assert counters(model).command_buffers_recorded == 3
        list(pool.map(lambda rows: check_call(model, rows), [*range(20)] * 10))
        recorded = counters(model).command_buffers_recorded
        list(pool.map(lambda rows: check_call(model, rows), range(20)))
        assert counters(model).command_buffers_recorded == recorded


def test_a_memoized_assertion_fails_every_time():
    with tensmith.load(compiled(CHAIN)) as model:
        for _ in range(2):
            with pytest.raises(tensmith.InputError, match="x is too long"):
                check_call(model, 101)
            check_call(model, 100)


RECORDS = """
util.global private @device = #hal.device.target<"local"> : !hal.device
func.func @main(%n: index) -> index {
  %device = util.global.load immutable @device : !hal.device
  %any = arith.constant -1 : i64
  %r = hal.device.memoize<%device : !hal.device> affinity(%any) -> index {
    %commands = hal.command_buffer.create device(%device : !hal.device) mode(None)
        categories(Dispatch) affinity(%any) : !hal.command_buffer
    hal.command_buffer.finalize<%commands : !hal.command_buffer>
    %square = arith.muli %n, %n : index
    hal.return %square : index
  }
  return %r : index
}"""


def memoized(capacity):
    *lowering, _, _, _ = HOST_PASSES
    assert not any(isinstance(step, OutlineMemoizeRegions) for step in lowering)
    return transform(RECORDS, *lowering, OutlineMemoizeRegions(cache_dynamic=capacity))


@pytest.mark.parametrize(
    ("capacity", "recorded"), [(0, [1, 2, 3, 4, 5, 6]), (2, [1, 2, 2, 3, 3, 4])]
)
def test_the_least_recently_used_result_is_dropped(capacity, recorded):
    with tensmith.load(serialize(memoized(capacity))) as model:
        for n, expected in zip([1, 2, 1, 3, 1, 2], recorded, strict=True):
            assert model(n) == n * n
            assert counters(model).command_buffers_recorded == expected


def test_a_lookup_on_an_unknown_device_is_an_error():
    module = memoized(2)
    [lookup] = module.find(util.CallOp)
    lookup.uses[0].set(lookup.block.insert(util.NullOp(hal.DEVICE), before=lookup).result)
    with (
        tensmith.load(serialize(module)) as model,
        pytest.raises(tensmith.RunError, match="a device that the program does not know"),
    ):
        model(1)


def test_the_first_variant_that_the_device_can_prepare_is_chosen():
    module = transform(STATIC_CHAIN, *pipeline.passes())
    [executable] = module.find(hal.ExecutableOp)
    [native] = executable.binaries
    executable.body.insert(hal.ExecutableBinaryOp("foreign", "SPVE", b"other"), before=native)
    executable.body.insert(hal.ExecutableBinaryOp("damaged", native.format, b"never read"))
    with tensmith.load(serialize(module)) as model:
        check_call(model, 3)


def test_equal_constants_are_stored_once_and_copies_are_explained():
    values = ", ".join(map(str, range(32)))
    text = f"""
    func.func @main() -> (tensor<32xi32>, tensor<2x16xi32>) {{
      %a = arith.constant dense<[{values}]> : tensor<32xi32>
      %b = arith.constant dense<[{[*range(16)]}, {[*range(16, 32)]}]> : tensor<2x16xi32>
      return %a, %b : tensor<32xi32>, tensor<2x16xi32>
    }}"""
    program = compiled(text)
    assert [blob.size for blob in program.blobs.values()].count(128) == 1
    reasons = program.manifest.families[0].notes["copies"]
    assert reasons == ["each output needs a whole buffer of its own"] * 2
    with tensmith.load(program) as model:
        assert [each.ravel().tolist() for each in model()] == [[*range(32)]] * 2


def test_assertions_fail_in_their_order_whether_memoized_or_not():
    text = CHAIN.replace("%x: tensor<?x4xf32>)", "%x: tensor<?x4xf32>, %fine: i1)")
    text = text.replace("  %fits =", '  cf.assert %fine, "comes first"\n  %fits =')
    with tensmith.load(compiled(text)) as model:
        with pytest.raises(tensmith.RunError, match="comes first"):
            model(np.zeros((101, 4), np.float32), False)
        with pytest.raises(tensmith.InputError, match="x is too long"):
            model(np.zeros((101, 4), np.float32), True)


def test_a_tensor_beyond_any_memory_is_refused():
    type = "memref<4294967296x4294967296xf32>"
    text = f"""func.func @main() -> {type} {{
      %x = memref.alloc() : {type} loc("vast")
      return %x : {type}
    }}"""
    with pytest.raises(tensmith.CompileError, match="vast: no memory can hold"):
        transform(text, *HOST_PASSES)
