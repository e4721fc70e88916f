"""StableHLO text: what it may be mixed with, and how faults in it are reported."""

import numpy as np
import pytest
from support.compiled import run_compiled

from tensmith import CompileError, InputError
from tensmith.compiler import mlir
from tensmith.compiler.frontends.mlir import import_file, import_module

V = "tensor<4xf32>"


def imported(body, argument=V, result=V, others=""):
    head = f"func.func @main(%x: {argument}) -> {result}"
    text = f"{head} {{\n{body}\nreturn %y : {result}\n}}\n{others}"
    return import_module(mlir.parse(text, "model.mlir"))


def test_other_dialects_may_hold_stablehlo():
    module = imported(f"""
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %doubled = scf.for %i = %c0 to %c3 step %c1 iter_args(%a = %x) -> {V} {{
        %b = stablehlo.add %a, %a : {V}
        scf.yield %b : {V}
      }}
      cf.br ^end(%doubled : {V})
    ^end(%z: {V}):
      %negated = arith.negf %z : {V}
      %y = stablehlo.subtract %negated, %x : {V}""")
    x = np.float32([1, 2, 3, 4])
    np.testing.assert_array_equal(run_compiled(module, x)[0], -9 * x)


def test_a_loop_may_carry_a_tuple():
    pair = f"tuple<tensor<i1>, {V}>"
    module = imported(f"""
      %true = stablehlo.constant dense<true> : tensor<i1>
      %start = stablehlo.tuple %true, %x : {pair}
      %end = stablehlo.while(%s = %start) : {pair} cond {{
        %go = stablehlo.get_tuple_element %s[0] : ({pair}) -> tensor<i1>
        stablehlo.return %go : tensor<i1>
      }} do {{
        %false = stablehlo.not %true : tensor<i1>
        %a = stablehlo.get_tuple_element %s[1] : ({pair}) -> {V}
        %b = stablehlo.reverse %a, dims = [0] : {V}
        %next = stablehlo.tuple %false, %b : {pair}
        stablehlo.return %next : {pair}
      }}
      %y = stablehlo.get_tuple_element %end[1] : ({pair}) -> {V}""")
    x = np.float32([1, 2, 3, 4])
    np.testing.assert_array_equal(run_compiled(module, x)[0], x[::-1])


def test_sizes_that_must_agree_are_checked_at_each_call():
    body = f"""%c = stablehlo.iota dim = 0 : {V}
      %y = stablehlo.add %x, %c : (tensor<?xf32>, {V}) -> {V}"""
    module = imported(body, "tensor<?xf32>")
    np.testing.assert_array_equal(run_compiled(module, np.ones(4, np.float32))[0], [1, 2, 3, 4])
    with pytest.raises(InputError, match="the operands' sizes must be equal"):
        run_compiled(module, np.ones(1, np.float32))


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (f"slice %x [1:5] : ({V}) -> {V}", "the slice does not lie within float32"),
        (f"slice %x [0:3] : ({V}) -> {V}", r"its result is float32\[3\], but is declared"),
        (f"popcnt %x : {V}", "it is not defined on float32"),
        (f"broadcast_in_dim %x, dims = [1] : ({V}) -> {V}", r"\[1\] are not distinct axes"),
        (f"transpose %x, %x, dims = [0] : ({V}, {V}) -> {V}", "it cannot be applied to"),
        (f"add %x : {V}", "expects the number of operands to be 2"),
    ],
)
def test_a_fault_names_its_place(op, message):
    with pytest.raises(CompileError, match=f"model.mlir:2:6: 'stablehlo.* op .*{message}"):
        imported(f"%y = stablehlo.{op}")


def test_one_error_names_all_that_is_unsupported():
    body = f"""
      %a = "stablehlo.all_gather"(%x) {{all_gather_dim = 0}} : ({V}) -> {V}
      %z = stablehlo.constant dense<(1.0, 2.0)> : tensor<complex<f32>>
      %b = stablehlo.atan2 %z, %z : tensor<complex<f32>>
      %c = stablehlo.custom_call @lapack_sgetrf(%a) : ({V}) -> {V}
      %y = func.call @main(%c) : ({V}) -> {V}"""
    with pytest.raises(CompileError) as refusal:
        imported(body)
    assert [line.split(":")[0].strip() for line in str(refusal.value).splitlines()[1:]] == [
        "a call of @main, which is recursive or has no body",
        "stablehlo.all_gather, which communicates with other devices or the host",
        "stablehlo.atan2 on complex numbers",
        "stablehlo.custom_call @lapack_sgetrf",
    ]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ('"stablehlo.novel"(%x) : (V) -> V', "stablehlo.custom_call @other(%a) : (V) -> V"),
        ("stablehlo.novel %x : V", "mhlo.other %a : V"),
    ],
)
def test_ops_that_are_unknown_are_listed_together(first, second, tmp_path):
    text = f"func.func @main(%x: V) -> V {{\n%a = {first}\n%y = {second}\nreturn %y : V\n}}"
    path = tmp_path / "model.mlir"
    path.write_text(text.replace("V", V))
    with pytest.raises(CompileError, match=r"(?s)(?=.*novel)(?=.*other)"):
        import_file(path)
