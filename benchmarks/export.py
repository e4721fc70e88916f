"""Writes one workload: `python -m benchmarks.export FOLDER/NAME [random]`."""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

from benchmarks import export_operators
from benchmarks.engines import OnnxRuntime
from benchmarks.worker import relative_error
from benchmarks.workloads import BATCHED, MAIN, MODEL, OPERATORS, TREES

_XENOVA = "Xenova/all-MiniLM-L6-v2"
_QUANTISED_MARGIN = 1.1  # over ONNX Runtime's own error against the f32 model


def _tokens(rng: np.random.Generator, batch: int, length: int) -> dict[str, np.ndarray]:
    """The first row is full, and the others are padded."""
    lengths = np.append(length, rng.integers(length // 2, length, batch - 1))
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    ids = rng.integers(1000, 20000, (batch, length)) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def _xenova(folder: Path, *, quantised: bool) -> None:
    """A model with dynamic batch and sequence. ONNX Runtime's f32 outputs are the reference."""
    original = Path(hf_hub_download(_XENOVA, "onnx/model.onnx"))
    source = hf_hub_download(_XENOVA, "onnx/model_quantized.onnx") if quantised else original
    shutil.copyfile(source, folder / MODEL)
    reference, peer = (OnnxRuntime().load(path, threads=1) for path in (original, folder / MODEL))
    rng = np.random.default_rng(0)
    shapes = {f"{b}x{n}": [(b, n)] for b, n in ((1, 16), (1, 128), (8, 128))}
    shapes["stream"] = [(1, length) for length in rng.permutation(range(8, 129))]
    for name, case in shapes.items():
        feeds = [_tokens(rng, *shape) for shape in case]
        outputs = list(map(reference, feeds))
        extra = {}
        if quantised:
            extra["tolerance"] = _QUANTISED_MARGIN * relative_error(map(peer, feeds), outputs)
        (folder / name).mkdir()
        for n, (feed, output) in enumerate(zip(feeds, outputs, strict=True)):
            suffix = f"-{n:03}" if len(feeds) > 1 else ""
            np.savez(folder / name / f"inputs{suffix}.npz", **feed)
            np.savez(folder / name / f"expected{suffix}.npz", output=output, **extra)


def _mlp(folder: Path) -> None:
    """So small that its time is the cost of a call."""
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18]>
        main (float[1, 32] x) => (float[1, 32] y) {
            h0 = Gemm(x, w0, b0)   r0 = Relu(h0)
            h1 = Gemm(r0, w1, b1)  r1 = Relu(h1)
            y = Gemm(r1, w2, b2)
        }""")
    rng = np.random.default_rng(0)
    y = x = rng.standard_normal((1, 32), np.float32)
    for n in range(3):
        w, b = rng.standard_normal((32, 32), np.float32), rng.standard_normal(32, np.float32)
        model.graph.initializer.extend(
            map(onnx.numpy_helper.from_array, (w, b), (f"w{n}", f"b{n}"))
        )
        y = (np.maximum(y, 0) if n else y) @ w + b
    onnx.save(model, folder / MODEL)
    np.savez(folder / "inputs.npz", x=x)
    np.savez(folder / "expected.npz", output=y)


def export(destination: Path, random_weights: bool = False) -> None:
    """The folder appears only when it is whole."""
    name = destination.name
    with tempfile.TemporaryDirectory(dir=destination.parent) as temporary:
        folder = Path(temporary, name)
        folder.mkdir()
        if name in MAIN or name in BATCHED:
            from benchmarks import export_torch, gpu_workloads  # Only these need PyTorch.

            model, batch = BATCHED.get(name, (name, 1))
            module, inputs = (gpu_workloads if random_weights else export_torch).create(model)
            inputs = {key: x.repeat_interleave(batch, 0) for key, x in inputs.items()}
            export_torch.write(module, inputs, folder)
        elif name in TREES:
            from benchmarks import export_trees

            export_trees.write(TREES[name], folder)
        elif name in OPERATORS:
            export_operators.write(name, folder)
        elif name == "mlp":
            _mlp(folder)
        else:
            _xenova(folder, quantised=name == "xenova-int8")
        folder.rename(destination)


if __name__ == "__main__":
    export(Path(sys.argv[1]), sys.argv[2:] == ["random"])
