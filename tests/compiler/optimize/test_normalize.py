from pathlib import Path

import pytest
from support.compiled import compile_verified
from support.mlir import assert_refused, cases, parse, transform
from support.values import assert_close, calls, check_and_compare

import tensmith
from tensmith.compiler import interpreter
from tensmith.compiler.frontends.mlir import import_module
from tensmith.compiler.optimize.normalize import Normalize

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
