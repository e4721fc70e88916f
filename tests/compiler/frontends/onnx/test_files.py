"""Model files as people have them."""

import mmap
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from support.onnx_models import imported, interpreted, normal, parse

import tensmith
from tensmith import CompileError
from tensmith.compiler.dialects import arith, tsm

X, W = normal(2, 64), normal(64, 32)
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def model():
    return parse('(float["n", 64] x) => (float["n", 32] y) { y = MatMul(x, w) }', w=W)


def save(path, external=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model(), path, "protobuf", save_as_external_data=external, location="weights.bin")
    return path


def relocate(path, **entries):
    proto = onnx.load(path, load_external_data=False)
    for entry in proto.graph.initializer[0].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    path.write_bytes(proto.SerializeToString())


def assert_multiplies(source):
    np.testing.assert_allclose(interpreted(source, X)[0], X @ W, atol=1e-4)


def weights_of(path):
    constants = (arith.constant_elements(op.result) for op in imported(path).find(arith.ConstantOp))
    return next(c.array for c in constants if c is not None)


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(getattr(array, "obj", None), mmap.mmap)


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("name", ["model.onnx", "my modèle/MODEL.ONNX", "no-extension"])
def test_weights_stay_in_their_file(tmp_path, name, external):
    path = save(tmp_path / name, external)
    assert_multiplies(str(path))
    assert is_mapped(weights_of(path))


def test_weights_in_typed_fields_and_constant_nodes_stay_in_the_file(tmp_path):
    proto = model()
    del proto.graph.initializer[:]
    value = onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT, W.shape, W.ravel().tolist())
    proto.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=value))
    onnx.save(proto, path := tmp_path / "model.onnx")
    assert_multiplies(path)
    assert is_mapped(weights_of(path))


def test_weights_beyond_two_gigabytes(tmp_path):
    path = save(tmp_path / "model.onnx", external=True)
    with (tmp_path / "weights.bin").open("wb") as sparse:
        sparse.seek(5 << 30)
        sparse.write(W.tobytes())
    relocate(path, offset=5 << 30)
    assert_multiplies(path)


def test_hub_cache(tmp_path):
    path = save(tmp_path / "snapshots" / "1234" / "onnx" / "model.onnx", external=True)
    (tmp_path / "blobs").mkdir()
    for n, file in enumerate(list(path.parent.iterdir())):
        file.rename(tmp_path / "blobs" / str(n))
        file.symlink_to(f"../../../blobs/{n}")
    assert_multiplies(path)
    (link := tmp_path / "shortcut.onnx").symlink_to(path)
    assert_multiplies(link)


@pytest.mark.parametrize("location", ["../weights.bin", "{root}/weights.bin", "link.bin"])
def test_data_outside_the_folder_is_refused(tmp_path, location):
    path = save(tmp_path / "model" / "model.onnx", external=True)
    (path.parent / "weights.bin").rename(tmp_path / "weights.bin")
    (path.parent / "link.bin").symlink_to(tmp_path / "weights.bin")
    relocate(path, location=location.format(root=tmp_path))
    with pytest.raises(CompileError, match="outside the model's folder"):
        imported(path)


@pytest.mark.parametrize(
    ("contents", "message"),
    [(None, "weights.bin, which is missing"), (b"abc", "cut short"), (LFS_POINTER, "git lfs pull")],
)
def test_bad_data_file(tmp_path, contents, message):
    path = save(tmp_path / "model.onnx", external=True)
    (tmp_path / "weights.bin").unlink()
    if contents:
        (tmp_path / "weights.bin").write_bytes(contents)
    with pytest.raises(CompileError, match=message):
        imported(path)


def test_a_model_in_memory_cannot_find_its_data(tmp_path):
    proto = onnx.load(save(tmp_path / "model.onnx", external=True), load_external_data=False)
    with pytest.raises(CompileError, match="pass the model's path"):
        imported(proto)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (LFS_POINTER, "Git LFS pointer"),
        (pickle.dumps({"weight": 1}, 2), "state dict.*torch.nn.Module"),
        (b'\x10\0\0\0\0\0\0\0{"weight":{}}', "safetensors"),
        (b"", "is empty"),
        (b"just some words", "is no ONNX model"),
        (model().SerializeToString()[:5000], "cut short"),
        (model().SerializeToString().replace(b"MatMul", b"Mat\xfful"), "damaged.*not UTF-8"),
    ],
    ids=range(7),
)
def test_other_files_are_recognised(tmp_path, contents, message):
    (path := tmp_path / "model.onnx").write_bytes(contents)
    with pytest.raises(CompileError, match=message):
        imported(path)


def test_a_program_outlives_the_overwriting_of_its_source(tmp_path):
    path, weights = tmp_path / "model.onnx", W.ravel()
    text = f"(float[{W.size}] x) => (float[{W.size}] y) {{ y = Add(x, w) }}"
    onnx.save(parse(text, w=weights), path)
    program = tensmith.compile(path)
    onnx.save(parse(text, w=-weights), path)
    np.testing.assert_array_equal(tensmith.load(program)(weights), 2 * weights)


def test_other_sources_are_recognised(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt2", "w") as archive:
        archive.writestr("model/data.pkl", b"")
    save(tmp_path / "model.onnx")
    for source, message in [
        (tmp_path / "model.pt2", "state dict"),
        (tmp_path, "is a folder.*model.onnx"),
        (tmp_path / "absent.onnx", "cannot read .*absent.onnx"),
        ({"weight": W}, "state dict"),
        (7, "cannot compile .*int"),
    ]:
        with pytest.raises(CompileError, match=message):
            imported(source)


@pytest.mark.parametrize("dim", [{}, {"dim_value": -1}, {"dim_param": "?"}, {"dim_param": "d0"}])
def test_odd_signatures(dim):
    proto = model()
    proto.graph.input[0].name = proto.graph.node[0].input[0] = "scope/x:0"
    proto.graph.input[0].type.tensor_type.shape.dim[0].CopyFrom(
        onnx.TensorShapeProto.Dimension(**dim)
    )
    proto.graph.input.append(
        onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, W.shape)
    )
    assert_multiplies(proto)
    assert [a[tsm.NAME] for a in imported(proto).body.first.arg_attrs] == ["scope/x:0"]
