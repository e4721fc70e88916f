"""Batches, barriers and binding tables, on launches that are written out by hand."""

import pytest
from support.mlir import assert_round_trips, parse
from support.passes import HOST_PASSES

from tensmith.compiler import mlir
from tensmith.compiler.dialects import arith, func, hal, hal_commands, memref, scf, tsm
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.host.batches import FormBatches, PlanMemory
from tensmith.compiler.host.flatten import FlattenBuffers
from tensmith.compiler.host.lower import LowerToHal
from tensmith.compiler.ir import Builder, DenseElements, MemRefType, SymbolRef, types
from tensmith.compiler.ir.passes import run_passes
from tensmith.errors import CompileError

CELL = MemRefType((), types.f32)
LETTERS = {
    hal_commands.DispatchOp: "D",
    hal_commands.BarrierOp: "|",
    hal_commands.ExecuteOp: "!",
    hal_commands.LoadOp: "r",
    hal_commands.StoreOp: "w",
}


def program(steps):
    """A step `ab` launches a kernel that reads a and writes b; `a?` and `a=` are the host's read
    and write. `x` is the input, `k` a constant, capitals are results, and `e` is either a or b.
    """
    module = ModuleOp()
    kernels = module.body.insert(hal.ExecutableOp("kernels"))
    kernels.body.insert(hal.ExecutableExportOp("copy", 0, bindings=2, constants=0))
    weights = DenseElements.splat(1, types.tensor_type((), types.f32))
    module.body.insert(memref.GlobalOp("weights", CELL, weights, 64))
    main = module.body.insert(func.FuncOp("main", [CELL, types.i1], []))
    builder, (x, flag) = Builder(main.body), main.body.arguments
    buffers = {"x": x, "k": builder.emit(memref.GetGlobalOp("weights", CELL))}
    for name in sorted(set(filter(str.isalpha, steps)) - set("xke")):
        buffers[name] = builder.emit(memref.AllocOp(CELL))
    if "e" in steps:
        buffers["e"] = builder.emit(arith.SelectOp(flag, buffers["a"], buffers["b"]))
    grid, kernel = [arith.constant(builder, 1)] * 3, SymbolRef("kernels", ("copy",))
    for source, target in steps.split():
        if target == "?":
            builder.insert(memref.LoadOp(buffers[source], []))
        elif target == "=":
            builder.insert(
                memref.StoreOp(arith.constant(builder, 0, types.f32), buffers[source], [])
            )
        else:
            builder.insert(
                tsm.LaunchOp(kernel, grid, [], [buffers[source], buffers[target]], [1], [])
            )
    builder.insert(func.ReturnOp([buffers[name] for name in buffers if name.isupper()]))
    main.update_type()
    return module


def lowered(steps):
    module = program(steps)
    run_passes(module, [FormBatches(), PlanMemory(), LowerToHal()], [lambda m, _: mlir.verify(m)])
    return module


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        pytest.param("xA xB kC", "DDD!", id="shared reads"),
        pytest.param("xa aB", "D|D!", id="read after write"),
        pytest.param("xA AB xA", "D|D|D!", id="write after read"),
        pytest.param("xA kA", "D|D!", id="write after write"),
        pytest.param("xa xb aC bD", "DD|DD!", id="one barrier for two hazards"),
        pytest.param("xa aB xc cD", "D|D|D|D!", id="c takes the memory of a"),
        pytest.param("xa aB BC xd dE", "D|D|DD|D!", id="a barrier has passed since a"),
        pytest.param("xa xb eC", "DD|D!", id="a selected buffer may be either"),
        pytest.param("xa a? aB", "D!rD!", id="the host reads a result"),
        pytest.param("xa x? aB", "rD|D!", id="the host reads an input"),
        pytest.param("xa aB a= aC", "D|D!wD!", id="the host overwrites"),
        pytest.param("xA b= bC", "wDD!", id="the host writes a new buffer"),
    ],
)
def test_commands_wait_only_at_hazards(steps, expected):
    assert "".join(LETTERS.get(type(op), "") for op in lowered(steps).walk()) == expected


def test_transients_share_one_slot_and_constants_take_none():
    module = lowered("ka ab xc bD cE")
    [execute] = module.find(hal_commands.ExecuteOp)
    assert [value.op.name if value.op else "input" for value in execute.table] == [
        "hal.buffer.acquire",
        "input",
        "hal.buffer.allocate_result",
        "hal.buffer.allocate_result",
    ]
    assert arith.constant_int(execute.table[0].op.size) == 2 * 64
    assert module.find(hal.ExecutableExportOp)[0].set_layout == ("read", "read_write")


def test_a_buffer_that_outlives_its_batch_is_not_in_the_arena():
    assert len(lowered("xa ab b? bC").find(hal_commands.AllocateOp)) == 1


def test_a_buffer_from_outside_a_loop_is_not_in_the_arena_of_its_body():
    module = program("aB xa")
    first, second = module.find(tsm.LaunchOp)
    loop = Builder.before(first).insert(scf.ForOp(*first.grid))
    for op in first, second, scf.YieldOp():
        loop.body.insert(op)
    run_passes(module, [FormBatches(), PlanMemory()])
    assert not module.find(hal_commands.ArenaSliceOp)


def test_every_stage_reads_back():
    run_passes(program("ka ab b? b= bC"), HOST_PASSES, [lambda m, _: assert_round_trips(m)])


def test_a_buffer_global_must_be_constant():
    text = """
    memref.global "private" @state : memref<f32> = uninitialized
    func.func @main() -> f32 {
      %state = memref.get_global @state : memref<f32>
      %x = memref.load %state[] : memref<f32>
      return %x : f32
    }"""
    with pytest.raises(CompileError, match="@state must be a constant"):
        run_passes(parse(text), [FlattenBuffers(), *HOST_PASSES])
