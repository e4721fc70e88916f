from pathlib import Path

import pytest
from support.compiled import compile_verified
from support.mlir import assert_refused, cases, parse, transform
from support.values import assert_close, calls, check_and_compare

import tensmith
from tensmith.compiler import interpreter
from tensmith.compiler.dialects import func
from tensmith.compiler.frontends.mlir import import_module
from tensmith.compiler.ir import Operation
from tensmith.compiler.ir.verifier import verify
from tensmith.compiler.rewriting.inline import Inline
from tensmith.compiler.rewriting.normalize import Normalize

CASES = cases(Path(__file__).with_name("normalize.mlir"))


@pytest.mark.parametrize("text", CASES)
def test_case(text):
    check_and_compare(text, Normalize())


@pytest.mark.parametrize("text", CASES)
def test_compiled_case(text):
    source = parse(text)
    with tensmith.load(compile_verified(import_module(parse(text)))) as model:
        for name, arguments in calls(source):
            results = model.functions[name](*arguments)
            listed = results if isinstance(results, tuple) else [results]
            assert_close(listed, interpreter.run(source, name, arguments))


def test_one_error_names_all_that_is_unsupported():
    text = """func.func @main(%x: tensor<4xi4>) -> tensor<4xi4> {
      %buffer = memref.alloc() : memref<4xf32>
      "foreign.op"(%buffer) : (memref<4xf32>) -> ()
      return %x : tensor<4xi4>
    }"""
    with pytest.raises(tensmith.CompileError) as error:
        transform(text, Normalize())
    for fault in ("the type i4: <text>:1", "memref.alloc: <text>:2", "foreign.op: <text>:3"):
        assert fault in str(error.value)


def test_calls_that_double_at_each_level_are_refused():
    level = "func.func @f{0}() {{ call @f{1}() : () -> () call @f{1}() : () -> () return }}\n"
    text = "".join(level.format(n, n + 1) for n in range(60)) + "func.func @f60() { return }"
    assert_refused(text, "more than 1,000,000 ops", Normalize())


def chain(count, visibility, step):
    """Each function calls the one before it, and then takes `step`."""
    head = "func.func {} @f{}(%x: i64) -> i64"
    call = "%y = call @f{}(%x) : (i64) -> i64"
    links = (
        f"{head.format(visibility, n + 1)} {{ {call.format(n)} {step} }}" for n in range(count)
    )
    first = f"{head.format(visibility, 0)} {{ %y = arith.addi %x, %x : i64 return %y : i64 }}"
    main = f"func.func @main(%x: i64) -> i64 {{ {call.format(count)} return %y : i64 }}"
    return "\n".join([first, *links, main])


@pytest.mark.parametrize(
    ("visibility", "step", "result", "most_copies"),
    [
        ("private", "return %y : i64", 6, 0),
        ("public", "return %y : i64", 6, 1201),
        ("private", "%z = arith.addi %y, %x : i64 return %z : i64", 3606, 0),
    ],
)
def test_a_long_chain_of_calls_is_inlined_with_linear_work(
    visibility, step, result, most_copies, monkeypatch
):
    module, copies, clone = parse(chain(1200, visibility, step)), [], Operation.clone
    monkeypatch.setattr(Operation, "clone", lambda op, *rest: copies.append(op) or clone(op, *rest))
    Inline().run(module)
    verify(module)
    assert len(copies) <= most_copies
    assert not module.find(func.CallOp)
    assert interpreter.run(module, "main", [3]) == [result]


def test_calls_that_nest_branches_without_end_are_refused():
    level = """func.func private @f{0}(%c: i1) {{
      scf.if %c {{ func.call @f{1}(%c) : (i1) -> () }} return }}\n"""
    text = "".join(level.format(n, n + 1) for n in range(120)).replace("private", "", 1)
    assert_refused(text + "func.func private @f120(%c: i1) { return }", "100 deep", Inline())
