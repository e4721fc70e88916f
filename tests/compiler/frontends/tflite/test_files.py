"""Reading files: the ways in which they store weights, their metadata, and what is refused."""

import io
import zipfile

import numpy as np
import pytest
from support.onnx_models import normal
from support.tflite_models import (
    File,
    Given,
    Graph,
    Spec,
    assert_alike,
    assert_like_litert,
    fixed,
    interpreted,
    one_op,
    table,
)

import tensmith
from tensmith.compiler.frontends import import_source

X, BIAS = normal(2, 40), normal(40)


def adding():
    file = File()
    graph = file.main
    graph.returns(graph.op("ADD", graph.input(Spec(shape=(-1, 40)), "serving_default_x:0"), BIAS))
    graph.sign("serving_default", ["x"], ["y"])
    return file


def test_a_path_compiles_with_the_names_of_its_signature(tmp_path):
    path = tmp_path / "model.bin"
    path.write_bytes(bytes(adding()))
    program = tensmith.compile(path, shapes={"x": (2, 40)})
    path.write_bytes(bytes(path.stat().st_size))  # The program must not change with its source.
    model = tensmith.load(program)
    assert [(spec.name, spec.shape) for spec in (*model.inputs, *model.outputs)] == [
        ("x", (2, 40)),
        ("y", (2, 40)),
    ]
    assert_alike([model(x=X)], [X + BIAS])


@pytest.mark.parametrize("field", ["builtinCode", "deprecatedBuiltinCode"])
def test_an_op_may_be_named_in_either_field(field):
    file = File()
    file.main.returns(file.main.op("MUL", file.main.input(Spec(shape=X.shape)), BIAS))
    setattr(file.model.operatorCodes[0], field, 0)
    assert_alike(interpreted(bytes(file), X), [X * BIAS])


def test_weights_after_the_flatbuffer():
    file, start = adding(), 4096
    file.model.buffers[1] = table("Buffer", offset=start, size=BIAS.nbytes)
    file.model.signatureDefs = []
    source = bytes(file).ljust(start, b"\0") + BIAS.tobytes()
    assert_like_litert(source, X)
    with pytest.raises(tensmith.CompileError, match="damaged or cut short"):
        import_source(source[:-1])


@pytest.mark.parametrize("block", [1, 4])
def test_sparse_weights(block):
    dense = normal(5, 3, block) * (normal(5, 3, 1) > 0)
    kept = dense.any(-1)
    runs = table(
        "DimensionMetadata",
        format=1,
        array_segments_type=1,
        array_segments=table("Int32Vector", values=[0, *kept.sum(1).cumsum()]),
        array_indices_type=3,
        array_indices=table("Uint8Vector", values=kept.nonzero()[1].tolist()),
    )
    inner = [table("DimensionMetadata", dense_size=block)] * (block > 1)
    sparsity = table(
        "SparsityParameters",
        traversal_order=list(range(2 + len(inner))),
        block_map=[1] * len(inner),
        dim_metadata=[table("DimensionMetadata", dense_size=5), runs, *inner],
    )
    weights = Spec(shape=(5, 3 * block), data=dense[kept], fields={"sparsity": sparsity})
    assert_alike(interpreted(*one_op("DENSIFY", weights)), [dense.reshape(5, -1)])


def test_metadata_holds_texts_attachments_and_scales():
    file = File()
    graph = file.main
    x = graph.input(Spec("int8", (3,), scale=0.25, zero=-3), "x")
    graph.returns(graph.op("DEQUANTIZE", x))
    entries = {"min_runtime_version": b"1.5.0\0\0\0", "TFLITE_METADATA": b"\x1c\0\0\0M001"}
    file.model.metadata = [
        table("Metadata", name=k, buffer=file.buffer(v)) for k, v in entries.items()
    ]
    stream = io.BytesIO(bytes(file))
    with zipfile.ZipFile(stream, "a") as archive:
        archive.writestr("labels.txt", "cat\nchïen\n")
    assert tensmith.load(tensmith.compile(stream.getvalue())).metadata == {
        "min_runtime_version": "1.5.0",
        "labels.txt": "cat\nchïen\n",
        "x.scale": "0.25",
        "x.zero_point": "-3",
    }


def test_all_that_is_unsupported_is_named_in_one_error():
    file = File()
    graph, unused = file.main, Graph(file)
    x = graph.op("FlexErf", graph.input(Spec(shape=(3,))), to=Spec(shape=(3,)))
    x = graph.op("ADD", x, x, options=table("AddOptions", fused_activation_function=5))
    graph.returns(x, graph.op("RESHAPE", graph.input(Spec("string"), "text"), to=Spec("string")))
    unused.op("SKIP_GRAM", BIAS)
    with pytest.raises(tensmith.CompileError) as raised:
        import_source(bytes(file))
    for fault in (
        "FlexErf",
        "SKIP_GRAM",
        "fused activation is 5",
        "RESHAPE (on the type string)",
        "'text'",
    ):
        assert fault in str(raised.value)


def test_a_layer_that_does_not_fit_is_named():
    source, _ = one_op("FULLY_CONNECTED", Given(X), fixed(normal(3, 7)), None)
    with pytest.raises(
        tensmith.CompileError, match=r"layer 't0.2' \(FULLY_CONNECTED\): cannot resh"
    ):
        import_source(source)


def test_a_subgraph_that_calls_itself_is_refused():
    options = table("StableHLOCompositeOptions", decomposition_subgraph_index=0)
    with pytest.raises(tensmith.CompileError, match="recurse"):
        import_source(one_op("STABLEHLO_COMPOSITE", Given(X), options=options)[0])


def test_a_file_that_is_cut_short_says_so():
    source = bytes(adding())
    for length in range(8, len(source) - 4, 7):
        with pytest.raises(tensmith.CompileError, match="damaged or cut short"):
            import_source(source[:length])


def test_damage_is_either_harmless_or_a_compile_error():
    source, refused = bytes(adding()), 0
    for place in range(8, len(source)):
        damaged = bytearray(source)
        damaged[place] ^= np.random.default_rng(place).integers(1, 256)
        try:
            import_source(bytes(damaged))
        except tensmith.CompileError:
            refused += 1
    assert refused > 100
