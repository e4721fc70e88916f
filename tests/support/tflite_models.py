"""Small TFLite models for tests, and ways to run them."""

import re
from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

import tensmith
from benchmarks.tflite import LiteRt, as_list
from tensmith.compiler import interpreter
from tensmith.compiler.dialects import tsm
from tensmith.compiler.frontends import import_source
from tensmith.compiler.ir.verifier import verify


def table(kind, **fields):
    """One of the schema's tables, with fields as the schema spells them."""
    camel = {re.sub("_(.)", lambda m: m[1].upper(), name): x for name, x in fields.items()}
    return getattr(schema, f"{kind}T")(**camel)


def ints(*numbers):
    return np.array(numbers, np.int32)


@dataclass
class Spec:
    """A tensor: a constant if it has `data`. A size of -1 varies."""

    dtype: object = "float32"
    shape: tuple = ()
    data: np.ndarray | None = None
    scale: object = None
    zero: object = 0
    axis: int = 0
    fields: dict = field(default_factory=dict)


def fixed(array, scale=None, zero=0, axis=0, **fields):
    array = np.asarray(array)
    return Spec(array.dtype, array.shape, array, scale, zero, axis, fields)


def variable(*shape):
    return Spec(shape=shape, fields={"is_variable": True})


class Graph:
    def __init__(self, file):
        self.file, self.number = file, len(file.model.subgraphs)
        self.table = table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        file.model.subgraphs.append(self.table)

    def tensor(self, spec, name=None):
        """The number of a tensor. An array is a constant, and None an omitted operand."""
        if spec is None or type(spec) is int:
            return -1 if spec is None else spec
        spec = spec if isinstance(spec, Spec) else fixed(spec)
        type_name = spec.dtype if isinstance(spec.dtype, str) else np.dtype(spec.dtype).name
        tensor = table(
            "Tensor",
            name=name or f"t{self.number}.{len(self.table.tensors)}",
            type=getattr(schema.TensorType, type_name.upper()),
            shape=[abs(n) for n in spec.shape],
            shape_signature=list(spec.shape) if -1 in spec.shape else None,
            buffer=0 if spec.data is None else self.file.buffer(spec.data.tobytes()),
            **spec.fields,
        )
        if spec.scale is not None:
            scales = np.atleast_1d(spec.scale).tolist()
            tensor.quantization = table(
                "QuantizationParameters",
                scale=scales,
                zero_point=[spec.zero] * len(scales),
                quantized_dimension=spec.axis,
            )
        self.table.tensors.append(tensor)
        return len(self.table.tensors) - 1

    def input(self, spec, name=None):
        self.table.inputs.append(self.tensor(spec, name))
        return self.table.inputs[-1]

    def op(self, name, *inputs, to=None, options=None, custom=None, version=1):
        """`to` is the `Spec` of the result, or a list of them. Gives their numbers alike."""
        code = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        codes = self.file.model.operatorCodes
        codes.append(schema.OperatorCodeT(min(code, 127), None, version, code))
        operator = table("Operator", opcode_index=len(codes) - 1)
        operator.inputs = list(map(self.tensor, inputs))
        operator.outputs = list(map(self.tensor, to if isinstance(to, list) else [to or Spec()]))
        if code == schema.BuiltinOperator.CUSTOM:
            codes[-1].customCode, operator.customOptions = name, list(custom or b"")
        kind = type(options).__name__.removesuffix("T")
        if hasattr(schema.BuiltinOptions, kind):
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
            operator.builtinOptions = options
        elif options:
            operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, kind)
            operator.builtinOptions2 = options
        self.table.operators.append(operator)
        return operator.outputs if isinstance(to, list) else operator.outputs[0]

    def returns(self, *outputs):
        self.table.outputs = list(outputs)
        return self

    def sign(self, key, inputs, outputs):
        """Makes this a signature, with these names."""
        given, returned = (
            [schema.TensorMapT(*pair) for pair in zip(names, numbers, strict=True)]
            for names, numbers in ((inputs, self.table.inputs), (outputs, self.table.outputs))
        )
        self.file.model.signatureDefs.append(
            schema.SignatureDefT(given, returned, key, self.number)
        )


class File:
    def __init__(self):
        self.model = table("Model", version=3, operator_codes=[], subgraphs=[], signature_defs=[])
        self.model.buffers = [table("Buffer")]
        self.main = Graph(self)

    def buffer(self, data):
        self.model.buffers.append(table("Buffer", data=np.frombuffer(data, np.uint8)))
        return len(self.model.buffers) - 1

    def __bytes__(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


@dataclass
class Given:
    """An operand of `one_op` that is an input of the model."""

    array: np.ndarray
    scale: object = None
    zero: int = 0
    varies: tuple = ()


def one_op(name, *operands, to=None, **rest):
    """A model and its inputs."""
    file = File()

    def operand(x):
        if not isinstance(x, Given):
            return x
        shape = tuple(-1 if axis in x.varies else n for axis, n in enumerate(x.array.shape))
        return file.main.input(Spec(x.array.dtype, shape, None, x.scale, x.zero))

    results = to if isinstance(to, list) else [to or Spec()]
    file.main.returns(*file.main.op(name, *map(operand, operands), to=results, **rest))
    return bytes(file), *(x.array for x in operands if isinstance(x, Given))


def interpreted(source, *arrays):
    module = import_source(source)
    verify(module)
    signless = [x.view(f"i{x.itemsize}") if x.dtype.kind == "u" else x for x in arrays]
    results = map(np.asarray, interpreter.run(module, "main", signless))
    attributes = module.body.ops[-1].res_attrs
    return [y.view(a.get(tsm.DTYPE, y.dtype)) for y, a in zip(results, attributes, strict=True)]


def compiled(source, *arrays):
    return as_list(tensmith.load(tensmith.compile(source))(*arrays))


def assert_alike(actual, expected, steps=0):
    """Integers may be `steps` apart."""
    for y, wanted in zip(actual, expected, strict=True):
        assert (y.shape, y.dtype) == (wanted.shape, wanted.dtype)
        if y.dtype.kind == "f":
            np.testing.assert_allclose(y, wanted, rtol=2e-5, atol=2e-5)
        else:
            np.testing.assert_allclose(y.astype(np.int64), wanted, rtol=0, atol=steps)


def assert_like_litert(source, *arrays, steps=0, run=interpreted):
    assert_alike(run(source, *arrays), LiteRt(source)(*arrays), steps)
