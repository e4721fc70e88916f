import pytest
from support.mlir import assert_refused, assert_round_trips, parse

from tensmith.compiler import mlir
from tensmith.compiler.ir import Diagnostic, Location

UNKNOWN_OPS = """
%0:2 = "test.pair"() <{own = 1}> ({
^entry(%x: i32):
  "test.jump"(%x)[^next] : (i32) -> ()
^next:
}, {}) {attached} : () -> (i32, !test.thing<"a">)
"test.use"(%0#1) : (!test.thing<"a">) -> ()
"""


def test_unknown_ops_are_kept_as_they_are_on_request():
    module = parse(UNKNOWN_OPS)
    assert "<{own = 1 : i64}>" in assert_round_trips(module)
    assert mlir.to_text(module.clone()) == mlir.to_text(module)
    with pytest.raises(Diagnostic, match=r"the op 'test\.pair' is unknown"):
        mlir.parse(UNKNOWN_OPS)


def test_locations_are_read_and_printed():
    module = parse("""
        func.func @f(%x: f32 loc(#later)) {
          %0 = math.exp %x : f32 loc(#later)
          %1 = math.exp %x : f32 loc("only a layer")
          return
        } loc(unknown)
        #place = loc("model.py":7:2)
        #later = loc("exp_1"(#place))
    """)
    located = [op.location for op in module.body.first.walk()]
    assert located == [
        Location(),
        Location("exp_1", "model.py", 7, 2),
        Location("only a layer"),
        Location(None, "<text>", 5, 11),
    ]
    again = parse(mlir.to_text(module, locations=True))
    assert [op.location for op in again.body.first.walk()] == located


def test_the_next_ops_results_are_not_taken_for_operands():
    module = parse('vector.print\n%0:2, %1 = "test.op"() : () -> (i1, i1, i1)')
    assert [len(op.operands) for op in module.body] == [0, 0]


def test_an_error_points_into_the_text_whatever_location_the_op_states():
    assert_refused('%0 = tensor.empty() : tensor<?xf32> loc("other.py":9:9)', "<text>:1:6:")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("memref.alloc() {alignment = 8}", "memref.alloc() alignment = 8"),
        (
            "linalg.elementwise kind = #linalg.elementwise_kind<exp> ins(%m : !m) outs(%m : !m)",
            "linalg.elementwise <exp> ins(%m : !m) outs(%m : !m)",
        ),
        (
            "linalg.map ins(%m : !m) outs(%m : !m) (%x: f32) { linalg.yield %x : f32 }",
            "linalg.map ins(%m : !m) outs(%m : !m) (%x: f32, %y: f32) { linalg.yield %x : f32 }",
        ),
    ],
)
def test_older_spellings_mean_the_same(old, new):
    def printed(op):
        op += " : !m" if "alloc" in op else ""
        return mlir.to_text(parse(f"!m = memref<2xf32>\nfunc.func @f(%m: !m) {{ {op} return }}"))

    assert printed(old) == printed(new)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%x = math.exp %x : f32", "%x is defined twice"),
        ("%0 = math.exp %x#1 : f32", "%x has no result #1"),
        ("%0 = math.exp %x : f64", "the value has the type f32, not f64"),
        ("%0, %1 = math.exp %x : f32", "has 1 results, but 2 are named"),
        ("%0 = math.expp %x : f32", "the op 'math.expp' is unknown"),
        ("%0 = math.exp %x f32", "expected ':', but found 'f32'"),
        ("%0 = arith.cmpf less, %x, %x : f32", "expected one of false, oeq"),
        ("cf.br ^nowhere\n^other:", "no block of this region is labelled ^nowhere"),
        ("cf.br ^a\n^a: cf.br ^a\n^a:", "defined twice"),
        (
            "scf.execute_region { %0 = math.exp %x : f32\nscf.yield }\nmath.exp %0 : f32",
            "%0 is not defined",
        ),
        ("func.func @g() { math.exp %x : f32\nreturn }", "%x is not defined"),
        ("math.exp %late : f32\n%late = arith.constant 1 : i8", "has the type i8, not f32"),
    ],
)
def test_bad_text(body, message):
    assert_refused(f"func.func @f(%x: f32) {{\n{body}\nreturn }}", message)
