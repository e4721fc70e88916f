import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy
from click.testing import CliRunner
from support.programs import copier, tensor

from tensmith.cli.main import main

X = np.array([[1, 2], [3, 4]], np.float32)
IDS = np.array([5, 6, 7])
BOTH = ("x.npy", "ids.npy")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    copier(tensor("x", "float32", 2, None)).save("one.tsm")
    copier(tensor("x", "float32", 2, 2), tensor("file", "int64", "n")).save("two.tsm")
    np.save("x.npy", X)
    np.save("fortran.npy", np.asfortranarray(X).astype(">f4"))
    np.save("double.npy", X.astype(np.float64))
    np.save("objects.npy", np.array([{}]))
    np.save("ids.npy", IDS.astype(np.int32))
    np.savez("unnamed.npz", X, IDS)
    np.savez_compressed("x.npz", x=X)
    safetensors.numpy.save_file({"file": IDS, "x": X}, "all.safetensors")
    onnx.save_tensor(onnx.numpy_helper.from_array(X, "other"), "x.pb")
    X.tofile("x.bin")
    (tmp_path / "both.npy").write_bytes(b"".join((tmp_path / f).read_bytes() for f in BOTH))
    for name in ("x.npy", "x.npz", "all.safetensors", "x.pb"):
        (tmp_path / f"cut-{name}").write_bytes((tmp_path / name).read_bytes()[:-5])


def run(*arguments, status=0):
    result = CliRunner().invoke(main, ["run", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.mark.parametrize(
    "text",
    [
        "2x2xf32=1 2 3 4",
        "2x2xf32=[[1 2][3 4]]",
        "2x2xf32=[1 2][3 4]",
        " x = 2 x 2 x f32 = [ [1.0, 2e0],\n [+3,  4,] ] ",
        "2x2xF16=1,2,3,4",
        "2x2xfloat32=1 2 3 4",
        "2x2xf32=@x.bin",
        "x=2x2xf32=@x.bin",
        "[[1, 2], [3, 4]]",
        "x=[1 2][3 4]",
        "1 2 3 4",
        "@x.npy",
        "x=@x.npy",
        "@fortran.npy",
        "@x.npz",
        "x=@all.safetensors",
        "@x.pb",
    ],
)
def test_ways_to_write_one_input(text):
    run("one.tsm", "--input", text, "--output", "@y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), X, strict=True)


@pytest.mark.parametrize(
    "arguments",
    [
        "--input @x.npy --input @ids.npy",
        "--input file=5,6,7 --input @x.npy",
        "--input @ids.npy --inputs x.npz",
        "--input @both.npy",
        "--inputs unnamed.npz",
        "--inputs all.safetensors",
    ],
)
def test_ways_to_give_two_inputs(arguments):
    run("two.tsm", *arguments.split(), "-o", "y.npz", "-o", "y.safetensors")
    for saved in (dict(np.load("y.npz")), safetensors.numpy.load_file("y.safetensors")):
        np.testing.assert_equal(saved, {"copy_of_x": X, "copy_of_file": IDS})


@pytest.mark.parametrize(
    ("dtype", "text", "expected"),
    [
        ("float32", "2xf32=7", [7, 7]),
        ("float32", "2xf32", [0, 0]),
        ("float32", "0xf32=", []),
        ("float32", "3xf32=nan -inf -0", [np.nan, -np.inf, -0.0]),
        ("int64", f"1xi64={2**63 - 1}", [2**63 - 1]),
        ("uint64", f"2xui64={2**64 - 1} 1", [2**64 - 1, 1]),
        ("uint8", "1xi8=200", [200]),
        ("bool", "3xi1=true 0 1", [True, False, True]),
        ("bfloat16", "1xbf16=1.5", [1.5]),
    ],
)
def test_values(dtype, text, expected):
    copier(tensor("x", dtype, None)).save("model.tsm")
    run("model.tsm", "--input", text, "-o", "y.npy")
    saved = np.load("y.npy")
    assert saved.tobytes() == np.array(expected, saved.dtype).tobytes()


def test_bfloat16_in_files():
    values = np.array([1.5, -3], ml_dtypes.bfloat16)
    copier(tensor("x", "bfloat16", 2)).save("model.tsm")
    np.save("raw.npy", values)
    run("model.tsm", "--input", "@raw.npy", "-o", "y.safetensors")
    assert "[ 1.5 -3. ]" in run("model.tsm", "--input", "x=@y.safetensors")


def test_outputs_are_printed():
    assert run("one.tsm", "--input", "@x.npy") == "copy_of_x: float32[2, 2]\n[[1. 2.]\n [3. 4.]]\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2x2xf32=1 2 3", "expected 4 values, or one for all, got 3"),
        ("2x2xf32=1 2 3 four", "'four' is not a number"),
        ("2x2xf33=1", "unknown type 'f33'"),
        ("2x2xi8=1 2 3 300", "the value 300, which int8 cannot hold"),
        ("2x2xf64=1", 'astype("float32")'),
        ("3x2xf32=1", "axis 0 is 3, not 2"),
        ("2x3xf32=@x.bin", "expected 24 bytes, got 16"),
        (f"2x{2**70}xf32=1", "cannot read"),
        ("[[1, 2], [3]]", "no array"),
        ("[[1, 2]", "a '[' has no ']'"),
        ("1 2 3", "3 values do not settle the shape"),
        ("", "there are no values"),
        ("x.npy", "write @x.npy"),
        ("y=@x.npy", "unknown input 'y'; the inputs are (x: float32[2, ?])"),
        ("@none.npy", "cannot read none.npy: No such file"),
        ("@x.bin", "for raw bytes"),
        ("@double.npy", "got float64[2, 2]"),
        ("@objects.npy", "cannot read objects.npy"),
        ("@both.npy", "too many inputs: expected 1, got 2"),
        ("x=@unnamed.npz", "holds 2 arrays, and none is named 'x'"),
        *(
            (f"@cut-{n}", f"cannot read cut-{n}")
            for n in ("x.npy", "x.npz", "all.safetensors", "x.pb")
        ),
    ],
)
def test_a_bad_input_prints_its_cause(text, cause):
    assert cause in run("one.tsm", "--input", text, status=1)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("none.tsm", 1, "cannot load none.tsm: No such file"),
        ("two.tsm --input @x.npy", 1, "missing input 'file'"),
        ("one.tsm --input x=@x.npy --inputs x.npz", 1, "input 'x' is given twice"),
        ("one.tsm --input @x.npy --device tpu", 1, "unknown device 'tpu'"),
        ("one.tsm --input @x.npy -o none/y.npz", 1, "there is no folder none"),
        ("one.tsm --input @x.npy -o y.txt", 2, "must end in"),
        ("two.tsm --inputs unnamed.npz -o y.npy", 2, "a .npy file for each"),
        ("one.tsm --function other", 2, "choose one with --function: main"),
        ("one.tsm --shape x=2x2", 2, "--shape is for source models"),
        ("one.tsm --threads 0", 2, "--threads"),
    ],
)
def test_other_mistakes(arguments, status, cause):
    assert cause in run(*arguments.split(), status=status)


@pytest.mark.parametrize(
    ("expectations", "status", "message"),
    [
        (["2x2xf32=1 2 3 4.0001", "@ids.npy"], 0, "2 of 2 outputs checked: all match"),
        (["(ignored)", "5 6 7"], 0, "1 of 2"),
        (["@double.npy"], 0, "1 of 2"),
        (["2x2xf32=1 2 3 4.01"], 1, "differs in 1 of 4 values; at [1, 1] it is 4.0, expected 4.01"),
        (["2x2xf32=1 2 3 nan"], 1, "differs in 1 of 4"),
        (["copy_of_file=5 6 8"], 1, "output 'copy_of_file' differs"),
        (["4xf32=1 2 3 4"], 1, "has shape (2, 2), expected (4,)"),
        (["@x.npz"], 1, "unknown output 'x'"),
    ],
)
def test_expected_outputs(expectations, status, message):
    options = [f"--expected-output={text}" for text in expectations]
    assert message in run("two.tsm", "--inputs", "unnamed.npz", *options, status=status)
