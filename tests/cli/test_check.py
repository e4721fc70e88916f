import pytest
from click.testing import CliRunner

from tensmith.cli.main import main

SQUARES = """
  %x = arith.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
  %y = arith.mulf %x, %x : tensor<3xf32>
"""
IN_A_LOOP = """
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %c2 step %c1 {{
    {}
  }}
"""


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def check(text):
        (tmp_path / "test.mlir").write_text(text)
        return CliRunner().invoke(main, ["check", "test.mlir"], catch_exceptions=False)

    return check


def function(name, body):
    return f"func.func @{name}() {{{SQUARES}{body}\n return\n}}\n"


def expect(kind, last, tolerance=""):
    value = f"dense<[1.0, 4.0, {last}]> : tensor<3xf32>"
    return f"check.expect_{kind}_const(%y, {value}{tolerance}) : tensor<3xf32>"


def test_kernels_do_the_work(check):
    result = check(function("squares", expect("eq", 9.0)))
    assert result.exit_code == 0
    assert "ok   test.mlir: squares (assertions: 1, dispatches: 1)" in result.output


def test_a_failure_shows_the_place_and_the_values(check):
    result = check(function("bad", expect("eq", 8.0)) + "// -----\n" + function("good", ""))
    assert result.exit_code == 1
    assert "test.mlir:4:1: check.expect_eq_const: 1 of 3 values differ" in result.output
    assert "at [2] it is 9.0, expected 8.0" in result.output
    assert result.output.endswith("1 passed, 1 failed\n")


@pytest.mark.parametrize("place", ["{}", IN_A_LOOP], ids=["once", "in_a_loop"])
@pytest.mark.parametrize(
    ("assertion", "status"),
    [
        (expect("almost_eq", 9.00005), 0),
        (expect("almost_eq", 9.001), 1),
        (expect("almost_eq", 9.001, ", rtol 0.001"), 0),
        (expect("almost_eq", "0x7F800000", ", rtol 0.001"), 1),
        ("check.expect_eq(%x, %y) : tensor<3xf32>", 1),
        ("%n = util.unfoldable_constant 2 : i32\n check.expect_false(%n) : i32", 1),
        ("%n = util.unfoldable_constant 2 : i32\n check.expect_true(%n) : i32", 0),
    ],
)
def test_verdicts(check, place, assertion, status):
    result = check(function("f", place.format(assertion)))
    assert result.exit_code == status, result.output
    assert ("check.expect" in result.output) == bool(status)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("func.func @f(%x: f32) { return }", "no public function without arguments"),
        ("func.func @f() { oops }", "test.mlir:1:18"),
    ],
)
def test_a_file_with_nothing_to_run_fails(check, text, message):
    result = check(text)
    assert result.exit_code == 1
    assert message in result.output


STABLEHLO = """
  %a = stablehlo.constant dense<[0.0, 1.0, 0x7FC00000]> : tensor<3xf32>
  %b = stablehlo.multiply %a, %a : tensor<3xf32>
  %c = stablehlo.constant dense<[{}, {}, 0x7FC00000]> : tensor<3xf32>
"""
TYPES = "tensor<3xf32>, tensor<3xf32>"
CLOSE = f"stablehlo.custom_call @check.expect_close(%b, %c) : ({TYPES}) -> ()"


@pytest.mark.parametrize("place", ["{}", IN_A_LOOP], ids=["once", "in a loop"])
@pytest.mark.parametrize(
    ("zero", "one", "assertion", "holds"),
    [
        ("0x80000003", "0x3F800003", CLOSE, True),
        ("0x80000004", "1.0", CLOSE, False),
        ("0.0", "0x3F7FFFFC", CLOSE, False),
        ("0.0", "0x7FC00000", CLOSE, False),
        ("0.0", "0x3F800009", f"check.expect_close %b, %c, max_ulp_difference = 9 : {TYPES}", True),
        ("0.0", "1.01", "check.expect_almost_eq %b, %c : tensor<3xf32>", False),
        ("0.0", "1.01", "check.expect_almost_eq %b, %c, tolerance = 0.1 : tensor<3xf32>", True),
    ],
)
def test_stablehlos_assertions(check, place, zero, one, assertion, holds):
    result = check(function("f", STABLEHLO.format(zero, one) + place.format(assertion)))
    assert result.exit_code == (not holds)
    assert holds or "values differ" in result.output or "does not hold" in result.output


def test_a_case_that_cannot_be_read_does_not_stop_the_others(check):
    result = check("nonsense\n// -----\n" + function("good", expect("eq", 9.0)))
    assert "FAIL test.mlir: the case at line 1" in result.output
    assert "1 passed, 1 failed" in result.output


def test_a_binary_file_is_not_quoted(check):
    assert check("\x08\x09:\x1b").output == "Error: test.mlir is a binary file, not MLIR text\n"
