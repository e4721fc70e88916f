"""`values=`, and patterns in it and in `shapes=`."""

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from support.onnx_models import by_onnxruntime, normal, parse

import tensmith
from tensmith.cli.main import main

SUMS = parse("""(float[n, m] x, int64[k] axes, float scale, uint8[2] offsets) => (float[] y) {
    total = ReduceSum(x, axes)  scaled = Mul(total, scale)
    wide = Cast<to = 1>(offsets)  offset = ReduceSum(wide)  y = Add(scaled, offset)
}""")


def loaded(source, *examples, **options):
    return tensmith.load(tensmith.compile(source, *examples, **options), threads=1)


def shapes_of(model):
    return {spec.name: spec.shape for spec in model.inputs}


def test_a_value_is_a_constant_and_no_input():
    with pytest.raises(tensmith.CompileError, match="fixed length"):
        tensmith.compile(SUMS)
    model = loaded(SUMS.SerializeToString(), values={"axes": [1], "scale": 0.1, "off*": 200})
    assert shapes_of(model) == {"x": ("n", "m")}
    pinned = np.int64([1]), np.float32(0.1), np.uint8([200, 200])
    np.testing.assert_allclose(model(normal(3, 4)), *by_onnxruntime(SUMS, normal(3, 4), *pinned))


def test_a_value_pins_the_dimensions_that_it_shares():
    source = parse("(float[n] a, float[n] b) => (float[n] y) { y = Sub(a, b) }")
    b = np.float32([1, 2])
    model = loaded({"one": source}, values={"one": {"b": b}})
    b[:] = 0
    assert shapes_of(model) == {"a": (2,)}
    assert model([5, 5]).tolist() == [4, 3]


def test_an_input_with_a_default_can_be_pinned_or_opened():
    source = parse("(float[2] x, float k) => (float[2] y) { y = Mul(x, k) }", k=np.float32(2))
    assert loaded(source, shapes={"*": (2,)})([1, 2]).tolist() == [2, 4]
    assert loaded(source, values={"k": 3})([1, 2]).tolist() == [3, 6]
    assert loaded(source, shapes={"k": ()})([1, 2], 4).tolist() == [4, 8]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"values": {"axis": 1}}, "values names 'axis', but the model's inputs are: 'x', 'axes'"),
        ({"values": {"axes": [1.5]}}, "'axes' holds int64, but values gives it 1.5"),
        ({"values": {"offsets": -1}}, "'offsets' holds uint8, but values gives it -1"),
        ({"values": {"scale": 1e60}}, r"'scale' holds float32, but values gives it 1e\+60"),
        ({"values": {"scale": "1"}}, "'scale' holds float32, but values gives it '1'"),
        ({"values": {"offsets": [1, 2, 3]}}, "size 2 on axis 0, but values gives it 3"),
        ({"values": {"axes": 1}}, "'axes' has 1 dimensions, but values gives it 0"),
        ({"values": [1]}, "values must map"),
        ({"values": {"axes": [1]}, "shapes": {"axes": (1,)}}, "both shapes and values"),
        ({"shapes": {"past.*": (1,)}}, r"shapes names 'past\.\*'"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(tensmith.CompileError, match=message):
        tensmith.compile(SUMS, **options)


def test_the_most_specific_pattern_holds():
    source = parse(
        "(float[?] a1, float[?] a2, float[?] b1, float[?] c) => (float[] y) { y = Neg(c) }"
    )
    model = loaded(source, shapes={"a2": (1,), "a*": (2,), "*": (3,), "c": ("n",)})
    assert shapes_of(model) == {"a1": (2,), "a2": (1,), "b1": (3,), "c": ("n",)}


def test_mlir(tmp_path):
    (path := tmp_path / "model.mlir").write_text("""
        func.func @main(%a: tensor<?xf32>, %n: f32, %b: tensor<?xf32>) -> (tensor<?xf32>, f32) {
          %y = arith.subf %a, %b : tensor<?xf32>
          return %y, %n : tensor<?xf32>, f32
        }
    """)
    y, n = loaded(path, values={"input0": [5, 7], "input1": 3})([1, 2])
    assert (y.tolist(), n) == ([4, 5], 3)


def test_jax():
    pytest.importorskip("jax")
    examples = np.zeros(2, np.uint8), np.zeros(2, np.float32)
    model = loaded(
        lambda a, b: a - b, examples, values={"a": 200 + np.arange(2)}, shapes={"*": (2,)}
    )
    assert model([1, 3]).tolist() == [199, 198]


def test_pytorch():
    torch = pytest.importorskip("torch")

    class Difference(torch.nn.Module):
        def forward(self, a, b):
            return a - b

    examples = torch.zeros(2), torch.zeros(3, 2)
    model = loaded(Difference(), examples, values={"a": torch.tensor([5, 7])}, shapes={"*": (1, 2)})
    assert model([[1, 2]]).tolist() == [[4, 5]]


@pytest.mark.parametrize(
    "command", [["compile"], ["verify"], ["bench", "--runs", "1"], ["run", "--input", "2x3xf32=1"]]
)
def test_every_command_that_compiles(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(SUMS, "sums.onnx")
    np.save("axes.npy", [1])
    pins = ["--value", "axes=@axes.npy", "--value", "offsets=2xui8=3 4", "--shape", "x*=2x3"]
    result = CliRunner().invoke(main, [*command, "sums.onnx", *pins, "--value", "scale=2"])
    assert result.exit_code == 0, result.output
    assert command[0] != "run" or "[[13.]\n [13.]]" in result.output
