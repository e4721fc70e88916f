"""Small ONNX models for tests, and ways to run them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from support.compiled import run_compiled

from tensmith.compiler import interpreter
from tensmith.compiler.dialects import tsm
from tensmith.compiler.frontends import import_source
from tensmith.compiler.ir.verifier import verify

IR_VERSION = 10


def parse(text, opset=21, functions="", **initializers):
    """`text` is a graph in ONNX's own syntax, less its name."""
    imports = f'["" : {opset}, "com.microsoft" : 1, "local" : 1]'
    header = f"<ir_version: {IR_VERSION}, opset_import: {imports}>"
    model = onnx.parser.parse_model(f"{header} model {text} {functions}")
    for name, array in initializers.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    return model


class Fixed:
    """An operand of `one_node` that is an initializer."""

    def __init__(self, array, dtype=None):
        self.array = np.asarray(array, dtype)


def one_node(op, *operands, outputs=1, opset=21, symbolic=(), **attributes):
    """A model and its inputs. The first input's axes in `symbolic` are left open."""
    domain, _, op = op.rpartition(".")
    names = ["" if x is None else f"x{n}" for n, x in enumerate(operands)]
    results = [f"y{n}" for n in range(outputs)] if isinstance(outputs, int) else outputs
    node = helper.make_node(op, names, results, "layer", domain=domain, **attributes)
    graph, arrays = helper.make_graph([node], "model", [], []), []
    graph.output.extend(helper.make_empty_tensor_value_info(name) for name in results if name)
    for name, x in zip(names, operands, strict=True):
        if isinstance(x, Fixed):
            graph.initializer.append(numpy_helper.from_array(x.array, name))
        elif x is not None:
            shape = [f"n{k}" if k in symbolic and not arrays else n for k, n in enumerate(x.shape)]
            element = helper.np_dtype_to_tensor_dtype(x.dtype)
            graph.input.append(helper.make_tensor_value_info(name, element, shape))
            arrays.append(np.asarray(x))
    versions = {"": opset, "com.microsoft": 1, "ai.onnx.ml": 3}
    imports = [helper.make_opsetid(*entry) for entry in versions.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=IR_VERSION), *arrays


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def codes(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, True)


def imported(source, shapes=None):
    module = import_source(source, shapes=shapes)
    verify(module)
    return module


def op_names(module):
    """The ops of the entry point itself."""
    return [op.name for op in module.body.first.body]


def interpreted(source, *arrays):
    module = imported(source)
    signless = [
        x.view(f"i{x.itemsize}") if x.dtype.kind == "u" else x for x in map(np.asarray, arrays)
    ]
    results = interpreter.run(module, "main", signless)
    attributes = module.body.first.res_attrs
    return [y.view(a.get(tsm.DTYPE, y.dtype)) for y, a in zip(results, attributes, strict=True)]


def compiled(source, *arrays):
    return run_compiled(imported(source), *arrays)


def by_onnxruntime(model, *arrays):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    feeds = zip(session.get_inputs(), arrays, strict=True)
    return session.run(None, {spec.name: np.asarray(x) for spec, x in feeds})


def assert_like_onnxruntime(model, *arrays, run=interpreted, tolerance=2e-5):
    for ours, theirs in zip(run(model, *arrays), by_onnxruntime(model, *arrays), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)
