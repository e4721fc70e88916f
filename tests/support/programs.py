"""Small programs for testing the runtime: hand-written bytecode, and two ONNX models."""

from functools import cache

import numpy as np
import pytest

import tensmith
from tensmith.formats.blobs import Blobs
from tensmith.formats.bytecode import Function, Instruction, Module, Opcode
from tensmith.formats.manifest import Family, Manifest, Signature, TensorSpec, named_dtype
from tensmith.formats.program import Program


def assemble(name, parameters, *blocks):
    """A block has lines such as `x = ADD y 1`. Integers and 'quoted' words are constants."""
    registers = {parameter: number for number, parameter in enumerate(parameters.split())}
    constants = []

    def register(word):
        if word.isidentifier():
            return registers.setdefault(word, len(registers))
        constants.append(word.strip("'") if word.startswith("'") else int(word))
        return -len(constants)

    def instruction(line):
        results, _, operation = line.rpartition(" = ")
        opcode, *operands = operation.split()
        return Instruction(
            Opcode[opcode], [*map(register, results.split())], [*map(register, operands)]
        )

    code = [[instruction(line) for line in block.strip().splitlines()] for block in blocks]
    return Function(name, len(parameters.split()), len(registers), constants, code)


def tensor(name, dtype, *shape):
    return TensorSpec(name, named_dtype(dtype), shape)


def scalar(name, dtype="int64"):
    return TensorSpec(name, named_dtype(dtype), (), scalar=True)


def program_of(signatures, functions, globals=(), initializers=(), blobs=None, family="cpu"):
    blobs = Blobs(blobs or {})
    host_program = blobs.add(Module(functions, globals, initializers).to_bytes())
    return Program(Manifest(tuple(signatures), (Family(family, host_program, {}),)), blobs)


def interrupt_after_the_kernels(model, *inputs):
    def interrupt(*times):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.functions["main"].observe(inputs, interrupt)


def copier(*specs, family="cpu"):
    """Returns copies of its inputs, as `copy_of_NAME`, through one recording for each shape."""
    parameters, lines, sizes, returned = [], [], [], []
    for n, spec in enumerate(specs):
        dynamic = [f"d{n}_{axis}" for axis, d in enumerate(spec.shape) if not isinstance(d, int)]
        static = np.prod([d for d in spec.shape if isinstance(d, int)], dtype=int)
        parameters += [f"x{n}", *dynamic]
        lines += [f"size{n} = MOVE {static * spec.dtype.itemsize}"]
        lines += [f"size{n} = MULTIPLY size{n} {each}" for each in dynamic]
        lines += [f"y{n} = ALLOCATE_RESULT size{n}"]
        sizes += [f"size{n}"]
        returned += [f"y{n}", *dynamic]
    slots = " ".join(f"x{n} y{n}" for n in range(len(specs)))
    lines += [
        "device = DEVICE",
        "cache = LOAD_GLOBAL 0",
        f"commands = CALL_CACHED cache 1 device {' '.join(sizes)}",
        f"EXECUTE device commands {2 * len(specs)} {slots}",
        f"RETURN {' '.join(returned)}",
    ]
    copies = [f"COPY commands {2 * n} 0 {s} {2 * n + 1} 0 {s}" for n, s in enumerate(sizes)]
    record = ["commands = CREATE_COMMANDS device", *copies, "FINISH commands", "RETURN commands"]
    functions = [
        assemble("main", " ".join(parameters), "\n".join(lines)),
        assemble("record", " ".join(["device", *sizes]), "\n".join(record)),
        assemble("start", "", "cache = CREATE_CACHE 4 \n STORE_GLOBAL 0 cache \n RETURN"),
    ]
    outputs = tuple(TensorSpec(f"copy_of_{s.name}", s.dtype, s.shape) for s in specs)
    signatures = [Signature("main", specs, outputs)]
    return program_of(signatures, functions, [("cache", False)], [2], family=family)


TABLE = np.sin(np.arange(80, dtype=np.float32)).reshape(10, 8)
WEIGHTS = np.cos(np.arange(128, dtype=np.float32)).reshape(8, 16)


def embedder_onnx():
    """Has two inputs that share dimensions, two outputs, an arena and an index that can be bad."""
    from onnx import TensorProto, helper, numpy_helper

    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["rows"], name="lookup"),
        helper.make_node("MatMul", ["rows", "weights"], ["projected"], name="project"),
        helper.make_node("Unsqueeze", ["scale", "last"], ["scales"], name="widen"),
        helper.make_node("Mul", ["projected", "scales"], ["scaled"], name="rescale"),
        helper.make_node("Softmax", ["scaled"], ["tokens"], name="normalize"),
        helper.make_node("ReduceSum", ["scaled", "middle"], ["pooled"], name="pool", keepdims=0),
    ]
    constants = {"table": TABLE, "weights": WEIGHTS, "last": np.array([2]), "middle": np.array([1])}
    info = helper.make_tensor_value_info
    graph = helper.make_graph(
        nodes,
        "embedder",
        [
            info("ids", TensorProto.INT64, ["batch", "seq"]),
            info("scale", TensorProto.FLOAT, ["batch", "seq"]),
        ],
        [
            info("tokens", TensorProto.FLOAT, ["batch", "seq", 16]),
            info("pooled", TensorProto.FLOAT, ["batch", 16]),
        ],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


@cache
def embedder():
    return tensmith.compile(embedder_onnx())


def embedder_inputs(batch, seq, seed=0):
    random = np.random.default_rng(seed)
    return random.integers(0, 10, (batch, seq)), random.random((batch, seq), np.float32)


def embedder_reference(ids, scale):
    scaled = TABLE[ids] @ WEIGHTS * scale[..., None]
    return np.exp(scaled) / np.exp(scaled).sum(-1, keepdims=True), scaled.sum(1)


def check_embedder(model, ids, scale):
    for actual, expected in zip(model(ids, scale), embedder_reference(ids, scale), strict=True):
        assert actual.shape == expected.shape
        assert np.allclose(actual, expected, rtol=1e-4, atol=1e-4)
