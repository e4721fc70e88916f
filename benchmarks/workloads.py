"""What is timed, and how it lies on disk.

A workload is a folder with a `model.onnx`, and either one case or a subfolder for each of several.
A case has `inputs.npz` and `expected.npz`. A stream has numbered pairs of them instead.
"""

import subprocess
import sys
from pathlib import Path

MAIN = ("minilm", "bert-base", "vit-base", "gpt2", "resnet50", "mobilenetv2")
"""Static shapes, batch 1, f32. The geometric mean is taken over these."""
BATCHED = {"minilm-32": ("minilm", 32), "resnet50-16": ("resnet50", 16)}
TREES = {"lightgbm-100": 100, "lightgbm-500": 500}
OPERATORS = (
    *("nms-1000", "nms-8400", "top-50", "top-1000", "bnb4-1", "bnb4-32", "bnb4-256"),
    *("scatter", "scatter-add", "conv-to-1"),
)
ALL = (*MAIN, *BATCHED, "xenova", "xenova-int8", "mlp", *TREES, *OPERATORS)

MODEL = "model.onnx"
TOLERANCE = 1e-4
"""The relative L2 error allowed, unless the expected values come with a wider `tolerance`."""
TOLERANCES = {"f32": TOLERANCE, "bf16": 0.1, "int8": 0.3}
"""By precision. In fewer bits it only catches faults; the report gives each engine's error."""


def exported(workload: Path, random_weights: bool = False) -> Path:
    """Exports the workload if it is missing, in another process so that this one stays small."""
    if not workload.exists():
        print(f"Exporting {workload}", file=sys.stderr)
        workload.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "benchmarks.export", workload]
        if subprocess.run([*command, "random"] if random_weights else command).returncode:
            sys.exit(f"Error: cannot export {workload.name}")
    return workload


def cases(workload: Path) -> dict[str, Path]:
    if calls(workload):
        return {workload.name: workload}
    folders = sorted(
        filter(calls, workload.iterdir()), key=lambda f: (f.name.isalpha(), len(f.name), f)
    )
    return {f"{workload.name} {folder.name}": folder for folder in folders}


def calls(case: Path) -> list[tuple[Path, Path]]:
    """The files of each call's inputs and expected output."""
    inputs = sorted(case.glob("inputs*.npz"))
    return [(path, path.with_name(path.name.replace("inputs", "expected"))) for path in inputs]
