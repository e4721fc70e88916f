import numpy as np
import pytest

import tensmith

MATMUL = """!t = tensor<?x?xf32>
func.func @main(%a: !t {iree.abi.name = "a"}, %b: !t, %c: !t) -> !t {
  %0 = linalg.matmul ins(%a, %b : !t, !t) outs(%c : !t) -> !t
  return %0 : !t
}"""


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "model.mlir").write_text(text)
        return tensmith.load(tensmith.compile(tmp_path / "model.mlir", **options))

    return load


def ones(*shape):
    return np.ones(shape, np.float32)


def test_sizes_that_disagree_are_refused(load):
    model = load(MATMUL)
    assert model(ones(2, 3), ones(3, 4), ones(2, 4)).tolist() == [[4] * 4] * 2
    with pytest.raises(tensmith.InputError, match="does not fit the other operands"):
        model(ones(2, 3), ones(5, 4), ones(2, 4))


def test_shapes_pin_inputs_by_name(load):
    model = load(MATMUL, shapes={"a": (2, "k"), "input1": ("k", 4)})
    assert model(ones(2, 3), ones(3, 4), ones(2, 4)).shape == (2, 4)
    with pytest.raises(tensmith.InputError, match="'a'"):
        model(ones(3, 3), ones(3, 4), ones(3, 4))
    with pytest.raises(tensmith.CompileError, match="inputs are: 'a', 'input1', 'input2'"):
        load(MATMUL, shapes={"b": (2, 2)})


def test_a_slice_out_of_range_fails(load):
    model = load("""func.func @main(%x: tensor<5xf32>, %at: index, %n: index) -> tensor<?xf32> {
      %0 = tensor.extract_slice %x[%at] [%n] [2] : tensor<5xf32> to tensor<?xf32>
      return %0 : tensor<?xf32>
    }""")
    x = np.arange(5, dtype=np.float32)
    assert model(x, 2, 2).tolist() == [2, 4]
    assert model(x, 5, 0).tolist() == []
    for at, n in (3, 2), (-1, 1), (0, -1):
        with pytest.raises(tensmith.RunError, match="extract_slice"):
            model(x, at, n)


def test_a_map_out_of_range_is_refused(load):
    model = load("""func.func @main(%x: tensor<?x4xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
      %0 = linalg.generic {
          indexing_maps = [affine_map<(i) -> (i floordiv 4, i mod 4)>, affine_map<(i) -> (i)>],
          iterator_types = ["parallel"]} ins(%x : tensor<?x4xf32>) outs(%y : tensor<?xf32>) {
      ^bb0(%a: f32, %b: f32):
        linalg.yield %a : f32
      } -> tensor<?xf32>
      return %0 : tensor<?xf32>
    }""")
    x = np.arange(8, dtype=np.float32).reshape(2, 4)
    assert model(x, ones(8)).tolist() == list(range(8))
    assert model(x[:0], ones(0)).tolist() == []
    with pytest.raises(tensmith.InputError, match="axis 0 of operand 0"):
        model(x, ones(9))


def test_unsigned_tensors_keep_their_type(load):
    model = load("""func.func @flip(%x: tensor<2xui8>) -> tensor<2xui8> {
      %0 = tensor.bitcast %x : tensor<2xui8> to tensor<2xi8>
      %ones = arith.constant dense<-1> : tensor<2xi8>
      %1 = arith.xori %0, %ones : tensor<2xi8>
      %2 = tensor.bitcast %1 : tensor<2xi8> to tensor<2xui8>
      return %2 : tensor<2xui8>
    }""")
    result = model.functions["flip"](np.array([0, 200], np.uint8))
    assert (result.dtype, result.tolist()) == (np.uint8, [255, 55])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("func.func private @f() { return }", "no public function"),
        ("func.func @f(%m: memref<2xf32>) { return }", "the type memref<2xf32>"),
        ("func.func @f(%x: tensor<4398046511104xi8>) { return }", "more than 2.40 elements"),
        ("func.func @f(%x: f32 {tensmith.name = 3}) { return }", "needs a string"),
    ],
)
def test_what_cannot_be_compiled(load, text, message):
    with pytest.raises(tensmith.CompileError, match=message):
        load(text)
