"""Installs the last commit as a user would, and uses it outside the checkout with no C compiler."""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import numpy as np
import onnx

ROOT = Path(__file__).resolve().parent.parent
MODEL = """
<ir_version: 9, opset_import: ["" : 18]>
main (float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, -2, 3, 4}> {
    product = MatMul(x, w)
    y = Relu(product)
}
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

    def check_run(self) -> None:
        output = self.folder / "output.npz"
        self.run("tensmith", "run", "model.tsm", "--input", "2x2xf32=1 2 3 1", "--output", output)
        np.testing.assert_array_equal(np.load(output)["y"], [[7, 6], [6, 0]])

    def megabytes_beside_numpy(self) -> float:
        packages = self.folder.glob("lib/python*/site-packages/*")
        files = (f for p in packages if not p.name.startswith("numpy") for f in p.rglob("*"))
        return sum(file.stat().st_size for file in files if file.is_file()) / 1e6


def main(folder: Path) -> None:
    onnx.save(onnx.parser.parse_model(MODEL), folder / "model.onnx")
    url = f"git+{ROOT.as_uri()}"
    runtime = Environment(folder / "runtime")
    runtime.pip("wheel", "--no-deps", url)
    [wheel] = folder.glob("*.whl")

    for name, source in (("wheel", wheel), ("git", url)):
        environment = Environment(folder / name)
        environment.pip("install", source)
        environment.check_compile()
        environment.check_run()
        print(f"Installed from {name}: compiles and runs")

    runtime.pip("install", "-r", ROOT / "requirements-runtime.txt")
    runtime.pip("install", "--no-deps", "--no-compile", wheel)
    runtime.check_run()
    size = runtime.megabytes_beside_numpy()
    print(f"Runtime only: runs, and takes {size:.1f} MB beside NumPy")
    if size > RUNTIME_LIMIT_MB:
        sys.exit(f"The runtime must stay under {RUNTIME_LIMIT_MB} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
