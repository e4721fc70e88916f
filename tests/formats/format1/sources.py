"""The sources of the other files in this folder, and how Tensmith 0.1.0 wrote them.

Never write them again: they stand for the files that users have saved.
"""

from pathlib import Path

import numpy as np
import onnx

import tensmith

TARGETS = ["cpu:x86-64", "cpu:aarch64", "vulkan"]
WEIGHT_FORMATS = ["f16", "bf16", "int8", "int4"]
STATE = {"past": "present"}
PROMPT = [3, 1, 4]

TABLE = np.sin(np.arange(8 * 64, dtype=np.float32)).reshape(8, 64).round(2)
# Every format holds these exactly, or all but for the rounding of a scale.
WEIGHTS = np.float32(np.arange(64 * 64).reshape(64, 64) % 7 == 0) * 7 / 8


def _model(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> main {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    return model


def linear():
    return _model("(float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }", w=WEIGHTS)


def decoder():
    text = """(int64[n] ids, float[seen, 64] past) => (float[n, 64] y, float[total, 64] present) {
        x = Gather(table, ids)  new = MatMul(x, w)  present = Concat <axis = 0> (past, new)
        keys = Transpose(present)  scores = MatMul(x, keys)  shares = Softmax(scores)
        y = MatMul(shares, present)
    }"""
    return _model(text, table=TABLE, w=WEIGHTS)


def noisy():
    text = """(int64[n] ids) => (float[n] y) {
        row = Gather(table, ids)  hiss = RandomUniformLike(row)  y = Add(row, hiss)
    }"""
    return _model(text, table=np.float32([0, 10]))


if __name__ == "__main__":
    for weights in WEIGHT_FORMATS:
        tensmith.compile(linear(), targets=TARGETS, weights=weights).save(f"{weights}.tsm")
    tensmith.compile(decoder(), targets=TARGETS, state=STATE, capacity=512).save("decoder.tsm")
    tensmith.compile(noisy(), targets=TARGETS).save("noisy.tsm")
    for path, ids in [(Path("decoder.tsm"), PROMPT), (Path("noisy.tsm"), [0])]:
        with tensmith.load(path) as model:
            model(ids)
            model.save_state(path.with_suffix(".safetensors"))
