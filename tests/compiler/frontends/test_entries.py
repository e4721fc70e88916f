import numpy as np
import pytest
from support.decoders import STATE, Conversation, counters, decoder, decoder_onnx
from support.programs import check_embedder, embedder_inputs, embedder_onnx

import tensmith


def weight_bytes(program):
    code = {family.host_program for family in program.manifest.families}
    code |= {v.blob for f in program.manifest.families for e in f.executables.values() for v in e}
    return sum(blob.size for key, blob in program.blobs.items() if key not in code)


def test_prefill_and_decode_share_their_weights_and_their_state():
    program = tensmith.compile(
        {"prefill": decoder_onnx(has_past=False), "decode": decoder_onnx()},
        shapes={"decode": {"ids": (1, 1)}},
        state=STATE,
        capacity=64,
    )
    assert weight_bytes(program) == weight_bytes(decoder())
    model = tensmith.load(program)
    prefill, decode = model.functions["prefill"], model.functions["decode"]
    for length in (20, 3):  # A prefill that takes no cache starts a new one.
        talk = Conversation()
        talk.say(length, prefill)
        for _ in range(4):
            talk.say(1, decode)
    assert counters(model).command_buffers_recorded == 3


def test_private_names_do_not_clash(tmp_path):
    for name, number in (("two", 2), ("three", 3)):
        (tmp_path / f"{name}.mlir").write_text(f"""
            util.global private mutable @total = 0 : i32
            func.func private @add(%n: i32, %m: i32) -> i32 {{
              %zero = arith.constant 0 : i32  %one = arith.constant 1 : i32
              %done = arith.cmpi eq, %m, %zero : i32
              %r = scf.if %done -> i32 {{ scf.yield %n : i32 }} else {{
                %step = arith.constant {number} : i32  %a = arith.addi %n, %step : i32
                %b = arith.subi %m, %one : i32  %c = func.call @add(%a, %b) : (i32, i32) -> i32
                scf.yield %c : i32
              }}
              return %r : i32
            }}
            func.func @main(%m: i32) -> i32 {{
              %old = util.global.load @total : i32
              %new = func.call @add(%old, %m) : (i32, i32) -> i32
              util.global.store %new, @total : i32
              return %new : i32
            }}""")
    sources = {"add": tmp_path / "two.mlir", "total": tmp_path / "three.mlir"}
    functions = tensmith.load(tensmith.compile(sources | {"main": embedder_onnx()})).functions
    assert list(functions) == ["add", "total", "main"]
    assert [functions["add"](2), functions["total"](1), functions["add"](1)] == [4, 7, 9]
    check_embedder(functions["main"], *embedder_inputs(2, 3))


def test_a_global_that_one_file_only_reads_is_no_constant(tmp_path):
    bodies = {
        "get": "() -> i32 { %n = util.global.load @n : i32  return %n : i32 }",
        "set": "(%n: i32) { util.global.store %n, @n : i32  return }",
    }
    for name, body in bodies.items():
        text = f"util.global private mutable @n = 1 : i32  func.func @main{body}"
        (tmp_path / f"{name}.mlir").write_text(text)
    program = tensmith.compile({name: tmp_path / f"{name}.mlir" for name in bodies})
    get, set = tensmith.load(program).functions.values()
    assert [get(), set(5), get()] == [1, (), 5]


@pytest.mark.parametrize(
    ("sources", "options", "message"),
    [
        ({}, {}, "entry points by name"),
        ({1: "a.onnx"}, {}, "entry points by name"),
        ({"f": "missing.onnx"}, {}, "entry point 'f': .*missing.onnx"),
        ({"f": "a.onnx"}, {"shapes": {"g": {"x": (1,)}}}, "no such entry point"),
        ({"f": "a.onnx"}, {"example_inputs": {"g": ()}}, "the entry points are"),
        ({"weight": np.zeros(2)}, {}, "state dict"),
    ],
)
def test_bad_sources(sources, options, message):
    with pytest.raises(tensmith.CompileError, match=message):
        tensmith.compile(sources, **options)
