from pathlib import Path

import pytest
from support.mlir import assert_refused, assert_round_trips, parse

from conformance import mutation
from tensmith.compiler import mlir
from tensmith.compiler.ir import Diagnostic
from tensmith.compiler.ir.text.scanner import MAX_NESTING
from tensmith.errors import CompileError

SAMPLES = sorted((Path(__file__).parent / "dialects" / "samples").glob("*.mlir"))
TEXT = '// é\nfunc.func @f(%x: f32) -> f32 attributes {note = "é"} {\n  return %x : f32\n}\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_endings_do_not_matter(tmp_path, encoding, newline):
    path = tmp_path / "f.mlir"
    path.write_bytes(TEXT.replace("\n", newline).encode(encoding))
    module = mlir.read(path)
    assert mlir.to_text(module) == mlir.to_text(parse(TEXT))
    assert str(module.body.first.body.first.location) == f"{path}:3:3"


def test_unreadable_files_are_named(tmp_path):
    with pytest.raises(CompileError, match=r"absent\.mlir: No such file"):
        mlir.read(tmp_path / "absent.mlir")
    with pytest.raises(CompileError, match="bytecode"):
        mlir.decode(b"ML\xefR\x0d", "f.mlirbc")


def test_an_error_shows_its_line_with_a_caret():
    with pytest.raises(Diagnostic) as caught:
        mlir.parse("func.func @f() {\n\treturn %x : f32\n}", "f.mlir", first_line=10)
    assert str(caught.value) == "f.mlir:11:9: %x is not defined here\n return %x : f32\n        ^"


def test_an_error_on_a_long_line_shows_only_its_surroundings():
    with pytest.raises(Diagnostic) as caught:
        mlir.parse(f"#a = [{'1, ' * 10_000}oops]")
    _, line, caret = str(caught.value).split("\n")
    assert len(line) < 200
    assert line[len(caret) - 1 :] == "oops]"


def test_cases_keep_their_line_numbers():
    text = "a\n// -----\nb\n// ----------\nc\n// ----- and a remark\nd"
    assert [*mlir.split_cases(text)] == [(1, "a\n"), (2, "\nb\n// ----------\nc\n"), (6, "\nd")]


def nested_ifs(depth):
    return f"func.func @f(%c: i1) {{ {'scf.if %c { ' * depth}{'} ' * depth} return }}"


def test_nesting_up_to_the_limit_is_accepted():
    assert_round_trips(parse(nested_ifs(MAX_NESTING - 3)))


@pytest.mark.parametrize(
    "text",
    [
        nested_ifs(5000),
        f"#a = {'[' * 5000}",
        f"#a = {'{a = ' * 5000}",
        f"!a = {'(' * 5000}",
        f"!a = {'tensor<' * 5000}",
        f"#a = affine_map<(d) -> ({'-(' * 5000}",
        "#a = loc(" + "fused[" * 5000,
        "#a0 = 0\n" + "\n".join(f"#a{n + 1} = [#a{n}]" for n in range(5000)),
    ],
    ids=[
        "regions",
        "arrays",
        "dictionaries",
        "functions",
        "tensors",
        "maps",
        "locations",
        "aliases",
    ],
)
def test_deeper_nesting_is_refused(text):
    assert_refused(text, f"limit of {MAX_NESTING} levels")


def test_text_that_would_expand_without_bound_is_refused():
    doubling = "\n".join(f"#a{n + 1} = [#a{n}, #a{n}]" for n in range(50))
    assert_refused(f"#a0 = 0\n{doubling}", "expands to too much text")
    chain = " floordiv 3 * 2" * 50
    assert_refused(f"#a = affine_map<(d) -> (d{chain})>", "too large")
    assert_refused(f"#a = affine_map<(d)[s, t] -> (d{' * (s + t + 1)' * 50})>", "too large")


def test_a_function_may_have_100_000_ops():
    chain = "\n".join(f"%{n + 1} = math.exp %{n} : f32" for n in range(100_000))
    module = parse(f"func.func @f(%0: f32) {{\n{chain}\nreturn }}")
    assert len(module.body.first.body.ops) == 100_001


def test_a_function_may_have_a_long_chain_of_blocks():
    chain = "\n".join(f"cf.cond_br %c, ^b{n}, ^end\n^b{n}:" for n in range(3000))
    module = parse(f"func.func @f(%c: i1) {{\n{chain}\ncf.br ^end\n^end: return }}")
    assert len(module.body.first.regions[0].blocks) == 3002


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_mutated_text_gives_a_diagnostic_or_a_result(path):
    texts = (case for _, case in mlir.split_cases(path.read_text()))
    verdicts = [
        mutation.exercise(mutant) for text in texts for mutant in mutation.mutants(text, 50)
    ]
    assert set(verdicts) == {True, False}
