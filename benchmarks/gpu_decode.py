"""Times the decode steps of a Llama with seeded random weights on a GPU. It needs no network.

A step reads every weight once, so its measure is the bandwidth of a plain copy on the same device.
"""

import argparse
import math
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from safetensors.numpy import save_file

import tensmith
from tensmith.runtime.profiler import profile_call

LAYERS, WIDTH, INNER, VOCABULARY = 8, 2048, 5632, 32000
HEADS, KEY_HEADS, HEAD = 32, 8, 64
LENGTHS, CAPACITY = (128, 4096), 4352
ROUNDS, STEPS = 30, 100
EPSILON, TOLERANCE = 1e-5, 5e-3
FREQUENCIES = (10000.0 ** -np.linspace(0, 1, HEAD // 2, endpoint=False)).astype(np.float32)

Arrays = dict[str, np.ndarray]


def random_weights() -> Arrays:
    """Windows into one pool of numbers, which f16 holds exactly."""
    sizes = {"q": WIDTH, "k": KEY_HEADS * HEAD, "v": KEY_HEADS * HEAD, "o": WIDTH}
    layer = {name: (WIDTH, n) for name, n in {**sizes, "gate": INNER, "up": INNER}.items()}
    layer["down"] = INNER, WIDTH
    shapes = {f"{name}{n}": shape for n in range(LAYERS) for name, shape in layer.items()}
    shapes |= {"head": (WIDTH, VOCABULARY), "table": (VOCABULARY, WIDTH)}
    random = np.random.default_rng(0)
    pool = random.integers(-512, 513, WIDTH * (VOCABULARY + len(shapes)), np.int16) / np.float32(
        2**14
    )
    windows = (
        pool[n * (WIDTH - 1) :][: math.prod(x)].reshape(x) for n, x in enumerate(shapes.values())
    )
    norms = {f"scale{n}": 1 + pool[n:][:WIDTH] for n in range(2 * LAYERS + 1)}
    return dict(zip(shapes, windows, strict=True)) | norms


def _norm(x: str, n: int) -> str:
    return f"""
        square{n} = Mul({x}, {x})  mean{n} = ReduceMean(square{n}, last)
        safe{n} = Add(mean{n}, epsilon)  root{n} = Sqrt(safe{n})  factor{n} = Reciprocal(root{n})
        unit{n} = Mul({x}, factor{n})  normed{n} = Mul(scale{n}, unit{n})"""


def _heads(x: str, n: int) -> str:
    return f"""
        {x}a{n} = MatMul(normed{2 * n}, {x}{n})  {x}b{n} = Reshape({x}a{n}, in_heads)
        {x}c{n} = Transpose <perm = [0, 2, 1, 3]> ({x}b{n})"""


def _rotated(x: str, n: int) -> str:
    return f"""
        {x}d{n}, {x}e{n} = Split <axis = -1, num_outputs = 2> ({x}c{n})  {x}f{n} = Neg({x}e{n})
        {x}g{n} = Concat <axis = -1> ({x}f{n}, {x}d{n})  {x}h{n} = Mul({x}g{n}, sin)
        {x}i{n} = Mul({x}c{n}, cos)  {x}j{n} = Add({x}i{n}, {x}h{n})"""


def _cached(x: str, new: str, n: int) -> str:
    return f"""
        present_{x}{n} = Concat <axis = 2> (past_{x}{n}, {new})
        {x}l{n} = Unsqueeze(present_{x}{n}, third)  {x}m{n} = Expand({x}l{n}, group)
        {x}n{n} = Reshape({x}m{n}, all_heads)"""


def _layer(n: int) -> str:
    return f"""{_norm(f"x{n}", 2 * n)} {"".join(_heads(x, n) for x in "qkv")}
        {_rotated("q", n)} {_rotated("k", n)}
        {_cached("k", f"kj{n}", n)} {_cached("v", f"vc{n}", n)}
        turned{n} = Transpose <perm = [0, 1, 3, 2]> (kn{n})  dots{n} = MatMul(qj{n}, turned{n})
        scores{n} = Mul(dots{n}, scale)  masked{n} = Add(scores{n}, bias)
        weights{n} = Softmax(masked{n})  mixed{n} = MatMul(weights{n}, vn{n})
        back{n} = Transpose <perm = [0, 2, 1, 3]> (mixed{n})  joined{n} = Reshape(back{n}, in_rows)
        attended{n} = MatMul(joined{n}, o{n})  y{n} = Add(x{n}, attended{n})
        {_norm(f"y{n}", 2 * n + 1)}
        gated{n} = MatMul(normed{2 * n + 1}, gate{n})  open{n} = Sigmoid(gated{n})
        silu{n} = Mul(gated{n}, open{n})  raised{n} = MatMul(normed{2 * n + 1}, up{n})
        inner{n} = Mul(silu{n}, raised{n})  lowered{n} = MatMul(inner{n}, down{n})
        x{n + 1} = Add(y{n}, lowered{n})"""


def llama(weights: Arrays) -> onnx.ModelProto:
    """A step, spelled out as transformers has it."""

    def caches(name: str, length: str) -> str:
        cache = f"float[1, {KEY_HEADS}, {length}, {HEAD}]"
        return ", ".join(f"{cache} {name}_{x}{n}" for n in range(LAYERS) for x in "kv")

    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 18]>
        main (int64[1, 1] ids, int64[1, total] mask, {caches("past", "past")})
        => (float[1, 1, {VOCABULARY}] logits, {caches("present", "total")}) {{
            x0 = Gather(table, ids)  length = Shape <start = 2, end = 3> (past_k0)
            position = Cast <to = 1> (length)  half = Mul(position, frequencies)
            angles = Concat <axis = -1> (half, half)  cos = Cos(angles)  sin = Sin(angles)
            before = Squeeze(length)  after = Add(before, one)  places = Range(first, after, one)
            flags = Gather <axis = 1> (mask, places)  is_seen = Cast <to = 9> (flags)
            bias = Where(is_seen, zero, lowest)
            {"".join(map(_layer, range(LAYERS)))} {_norm(f"x{LAYERS}", 2 * LAYERS)}
            logits = MatMul(normed{2 * LAYERS}, head)
        }}""")
    numbers = {"epsilon": EPSILON, "scale": HEAD**-0.5, "zero": 0, "lowest": -3.4e38}
    shapes = {"last": [-1], "third": [2], "in_heads": [1, 1, -1, HEAD], "in_rows": [1, 1, WIDTH]}
    shapes |= {"first": 0, "one": 1}
    shapes |= {"group": [1, 1, HEADS // KEY_HEADS, 1, 1], "all_heads": [1, HEADS, -1, HEAD]}
    constants = {name: np.array(x, np.float32) for name, x in numbers.items()}
    constants |= {name: np.array(x) for name, x in shapes.items()} | {"frequencies": FREQUENCIES}
    for name, array in (weights | constants).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def expected_logits(weights: Arrays, cache: Arrays, token: int) -> np.ndarray:
    angles = np.float32(cache["past_k0"].shape[2]) * np.tile(FREQUENCIES, 2)

    def norm(x: np.ndarray, n: int) -> np.ndarray:
        return x / np.sqrt(np.mean(x * x) + EPSILON) * weights[f"scale{n}"]

    def rotated(x: np.ndarray) -> np.ndarray:
        low, high = np.split(x, 2, -1)
        return x * np.cos(angles) + np.concatenate([-high, low], -1) * np.sin(angles)

    x = weights["table"][token]
    for n in range(LAYERS):
        q, k, v = (
            (norm(x, 2 * n) @ weights[f"{w}{n}"]).reshape(KEY_HEADS, -1, HEAD) for w in "qkv"
        )
        keys = np.concatenate([cache[f"past_k{n}"][0], rotated(k)], 1)
        values = np.concatenate([cache[f"past_v{n}"][0], v], 1)
        powers = np.exp(rotated(q) @ keys.swapaxes(1, 2) * HEAD**-0.5)
        x = x + (powers / powers.sum(-1, keepdims=True) @ values).ravel() @ weights[f"o{n}"]
        gated, raised = (norm(x, 2 * n + 1) @ weights[f"{w}{n}"] for w in ("gate", "up"))
        x = x + (gated / (1 + np.exp(-gated)) * raised) @ weights[f"down{n}"]
    return norm(x, 2 * LAYERS) @ weights["head"]


def copy_bandwidth(device: str) -> float:
    """Bytes read and written in a second, by a kernel that negates 1 GiB."""
    count = 1 << 28
    source = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 18]>
        main (float[{count}] x) => (float[1] y) {{
            copy = Neg(x)  last = Constant <value = int64[1] {{-1}}> ()  y = Gather(copy, last)
        }}""")
    with tensmith.load(tensmith.compile(source, targets=device), device) as model:
        function = model.functions["main"]
        arrays = function.prepare(np.arange(count, dtype=np.float32))
        runs = (profile_call(function, arrays) for _ in range(5))
        return 8e9 * count / min(max(span.duration_ns for span in run) for run in runs)


def steps(model: tensmith.Model, weights: Arrays, length: int) -> tuple[float, float]:
    """The seconds of one from host to host, after a random cache of that length, and its error."""
    random, shape = np.random.default_rng(length), (1, KEY_HEADS, length, HEAD)
    names = (f"past_{x}{n}" for n in range(LAYERS) for x in "kv")
    cache = {name: random.standard_normal(shape, np.float32) for name in names}
    with tempfile.TemporaryDirectory() as folder:
        save_file(cache, Path(folder, "state"))
        model.load_state(Path(folder, "state"))
    mask, times, results = np.ones((1, CAPACITY), np.int64), [], []
    for _ in range(ROUNDS):
        model.truncate(length)
        for token in range(STEPS):
            inputs = np.array([[token]]), mask[:, : length + token + 1]
            start = time.perf_counter()
            logits = model(*inputs)
            times.append(time.perf_counter() - start)
            if token == 0:
                results.append(logits.ravel())
    expected = expected_logits(weights, cache, 0)
    error = np.linalg.norm(np.array(results) - expected, axis=1).max() / np.linalg.norm(expected)
    return statistics.median(times), float(error)


def rows(device: str, weights: Arrays) -> Iterator[tuple[str, bool]]:
    options = {"precision": "f16", "state": {"past_*": "present_*"}, "capacity": CAPACITY}
    program, copy = (
        tensmith.compile(llama(weights), targets=device, **options),
        copy_bandwidth(device),
    )
    size = sum(2 * x.size for name, x in weights.items() if x.ndim == 2 and name != "table")
    with tensmith.load(program, device) as model:
        for length in LENGTHS:
            seconds, error = steps(model, weights, length)
            rate = size / seconds
            cells = (
                device,
                length,
                f"{seconds * 1e3:.3f}",
                f"{rate / 1e12:.2f}",
                f"{copy / 1e12:.2f}",
            )
            yield (
                " | ".join(map(str, (*cells, f"{rate / copy:.0%}", f"{error:.0e}"))),
                error < TOLERANCE,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("devices", nargs="+", choices=("cuda", "vulkan"))
    devices, weights, verdicts = parser.parse_args().devices, random_weights(), []
    print("| Device | Cached tokens | ms | Weights, TB/s | A copy, TB/s | Share | Error |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for row, is_right in (each for device in devices for each in rows(device, weights)):
        print(f"| {row} |{'' if is_right else ' WRONG'}", flush=True)
        verdicts.append(is_right)
    sys.exit(None if all(verdicts) else "Error: a result is wrong")


if __name__ == "__main__":
    main()
