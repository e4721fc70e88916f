"""Installs the last commit as a user would, and uses it outside the checkout with no C compiler.

One round has the newest version of each dependency, and one the lowest that pyproject.toml allows.
Then the runtime is installed alone, and beside the whole product.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

import numpy as np
import onnx
from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parent.parent
MODEL = """
<ir_version: 9, opset_import: ["" : 18]>
main (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, -2, 3, 4}> {
    product = MatMul(x, w)
    y = Relu(product)
}
"""
# It has a kernel of each schedule, narrow types, and an op that the standard defines by others.
LAYERS = """
<ir_version: 10, opset_import: ["" : 23]>
main (float[1, 4, 8, 8] x, float[4, 4, 3, 3] w, uint8[n, 8] a, int8[8, 8] b)
    => (float[1, 4, 6, 6] y, int32[n, 8] products, float[n, 8] sums)
    <float scale = {0.5}, int64 axis = {1}> {
    image = Conv(x, w)
    halves = Cast<to = 10>(image)
    singles = Cast<to = 1>(halves)
    q = Mish(singles)
    y = Attention<is_causal = 1>(q, q, image)
    products = MatMulInteger(a, b)
    reals = DequantizeLinear(a, scale)
    sums = CumSum(reals, axis)
}
"""
TARGETS = "cpu:x86-64-v3", "cpu:x86-64-v4", "cpu:aarch64", "vulkan"
STATE = """
import tensmith
program = tensmith.compile("model.onnx", state={"x": "y"}, shapes={"x": (1, 2)}, weights="bf16")
first, second = tensmith.load(program), tensmith.load(program)
first.save_state("state.safetensors")
second.load_state("state.safetensors")
second()
"""
RUNTIME_LIMIT_MB = 15  # beside NumPy


class Environment:
    """A new virtual environment. Its PATH has its own commands, and git."""

    def __init__(self, folder: Path) -> None:
        venv.create(folder)
        self.folder, self.commands = folder, folder / "bin"
        (self.commands / "git").symlink_to(shutil.which("git") or sys.exit("git is not installed"))

    def run(self, *command: str | Path) -> None:
        variables = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "CC")}
        variables["PATH"] = str(self.commands)
        subprocess.run(command, cwd=self.folder.parent, env=variables, check=True)

    def pip(self, *arguments: str | Path) -> None:
        self.run(
            sys.executable, "-m", "pip", "--python", self.commands / "python", "-q", *arguments
        )

    def check_compile(self) -> None:
        (self.folder.parent / "model.tsm").unlink(missing_ok=True)
        self.run("tensmith", "compile", "model.onnx", "-o", "model.tsm")

    def check_run(self, *launcher: str) -> None:
        output = self.folder / "output.npz"
        arguments = "model.tsm", "--input", "2x2xf32=1 2 3 1", "--output", output
        self.run(*launcher, "tensmith", "run", *arguments)
        np.testing.assert_array_equal(np.load(output)["y"], [[7, 6], [6, 0]])

    def check_every_dependency(self) -> None:
        self.run("tensmith", "verify", "layers.onnx")
        targets = (f"--target={target}" for target in TARGETS)
        self.run("tensmith", "compile", "layers.onnx", "-o", "layers.tsm", *targets)
        self.run("python", "-c", STATE)
        for format in "c", "web":
            self.run("tensmith", "export", "model.onnx", "--to", format)

    def megabytes_beside_numpy(self) -> float:
        packages = self.folder.glob("lib/python*/site-packages/*")
        files = (f for p in packages if not p.name.startswith("numpy") for f in p.rglob("*"))
        return sum(file.stat().st_size for file in files if file.is_file()) / 1e6


def dependencies(project: Path) -> list[str]:
    return tomllib.loads((project / "pyproject.toml").read_text())["project"]["dependencies"]


def lowest_versions() -> list[str]:
    """Each dependency, pinned to its lower bound."""
    declared = dependencies(ROOT)
    if strays := set(dependencies(ROOT / "tensmith-runtime")) - set(declared):
        sys.exit(f"The runtime's dependencies differ from the product's in {', '.join(strays)}")
    pins = []
    for requirement in map(Requirement, declared):
        [lowest] = (bound.version for bound in requirement.specifier if bound.operator == ">=")
        pins.append(f"{requirement.name}=={lowest}")
    return pins


def main(folder: Path) -> None:
    onnx.save(onnx.parser.parse_model(MODEL), folder / "model.onnx")
    onnx.save(onnx.parser.parse_model(LAYERS), folder / "layers.onnx")
    url = f"git+{ROOT.as_uri()}"
    runtime = Environment(folder / "runtime")
    runtime.pip("wheel", "--no-deps", url)
    [wheel] = folder.glob("*.whl")

    for name, source, pins in (("wheel", wheel, lowest_versions()), ("git", url, [])):
        environment = Environment(folder / name)
        environment.pip("install", source, *pins)
        environment.check_compile()
        environment.check_run()
        if pins:
            environment.check_every_dependency()
        print(f"Installed from {name}, with {' '.join(pins) or 'the newest'}: compiles and runs")

    runtime.pip("install", f"{url}#subdirectory=tensmith-runtime")
    runtime.check_run()
    size = runtime.megabytes_beside_numpy()
    print(f"Runtime only: runs, and takes {size:.1f} MB beside NumPy")
    if size > RUNTIME_LIMIT_MB:
        sys.exit(f"The runtime must stay under {RUNTIME_LIMIT_MB} MB")

    runtime.pip("install", wheel)
    runtime.check_compile()
    runtime.pip("uninstall", "--yes", "tensmith")
    runtime.check_run("python", "-m")
    print("Beside the whole product: that compiles, and the runtime outlives it")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
