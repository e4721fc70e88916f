"""Packages from PyPI, unmodified, under ONNX Runtime and under `python -m tensmith.ort`."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from conformance import Absent, Suite

TOLERANCE = 1e-3  # in L2, as `tensmith verify` allows
LAUNCHERS = {"onnxruntime": [], "tensmith.ort": ["-m", "tensmith.ort"]}

_SCRIPT = Path(__file__).with_name("_applications.py")
_INSTALLED = Path(__file__).parents[1] / "build" / "applications"
_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


class Outcome(NamedTuple):
    answers: dict[str, np.ndarray]
    call_seconds: float
    process_seconds: float


@dataclass(frozen=True)
class Application:
    name: str
    requirements: str
    """Installed without their dependencies, which would bring another PyTorch, or a GUI."""
    repository: str = ""
    files: tuple[str, ...] = ()

    def prepare(self) -> list[str]:
        """Installs it, and gives the paths of its files. What cannot be fetched is `Absent`."""
        stamp = self._folder / "requirements.txt"
        if not stamp.exists() or stamp.read_text() != self.requirements:
            install = [sys.executable, "-m", "pip", "install", "--no-deps", "--upgrade", "--target"]
            command = [*install, self._folder, *self.requirements.split()]
            if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
                raise Absent(f"pip cannot install it: {_last_line(done.stderr)}")
            stamp.write_text(self.requirements)
        from huggingface_hub import hf_hub_download

        try:
            return [hf_hub_download(self.repository, file) for file in self.files]
        except OSError as error:
            raise Absent(f"cannot download {self.repository}: {_last_line(str(error))}") from None

    def run(self, engine: str, files: list[str], seconds: float = 0) -> Outcome:
        """In a process of its own. A failure is a `RuntimeError`."""
        path = filter(None, [str(self._folder), os.environ.get("PYTHONPATH")])
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(path)}
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder, "answers.npz")
            arguments = [_SCRIPT, self.name, output, str(seconds), *files]
            command, start = [sys.executable, *LAUNCHERS[engine], *arguments], time.perf_counter()
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            elapsed = time.perf_counter() - start
            if done.returncode:
                raise RuntimeError(f"under {engine}: {_last_line(done.stderr)}")
            with np.load(output) as saved:
                answers = dict(saved)
        if (used := answers.pop("engine")) != engine:
            raise RuntimeError(f"it used {used}, not {engine}")
        call_seconds = float(answers.pop("seconds"))
        return Outcome(answers, call_seconds, elapsed)

    @property
    def _folder(self) -> Path:
        return _INSTALLED / self.name


APPLICATIONS = (
    Application("silero_vad", "silero-vad==6.3"),
    Application(
        "rapidocr",
        "rapidocr-onnxruntime==1.4.4 opencv-python-headless==5.1.0.95 pillow==13.0.0 "
        "pyclipper==1.4.0 shapely==2.2.0 six==1.17.0",
    ),
    Application("magika", "magika==1.0.3"),
    Application(
        "piper",
        "piper-tts==1.8.0 pathvalidate==3.3.1",
        "rhasspy/piper-voices",
        (_VOICE, f"{_VOICE}.json"),
    ),
    Application(
        "fastembed",
        "fastembed==0.10.0 loguru==0.8.0 mmh3==5.3.2 pillow==13.0.0 py-rust-stemmers==0.1.8",
        "Xenova/all-MiniLM-L6-v2",
        (
            *("config.json", "onnx/model.onnx", "special_tokens_map.json", "tokenizer.json"),
            "tokenizer_config.json",
        ),
    ),
)


def largest_error(ours: Outcome, theirs: Outcome) -> float:
    """Texts must be equal. Any difference that is too large is a `RuntimeError`."""
    shapes = [{name: x.shape for name, x in each.answers.items()} for each in (ours, theirs)]
    if shapes[0] != shapes[1]:
        raise RuntimeError(f"its answers have the shapes {shapes[0]}, not {shapes[1]}")
    errors = [0.0]
    for name, expected in theirs.answers.items():
        actual = ours.answers[name]
        if expected.dtype.kind == "f":
            errors.append(float(np.linalg.norm(actual - expected) / np.linalg.norm(expected)))
            if not errors[-1] <= TOLERANCE:
                raise RuntimeError(f"{name} differs by {errors[-1]:.1e}")
        elif not np.array_equal(actual, expected):
            raise RuntimeError(f"{name} is {actual}, not {expected}")
    return max(errors)


def run(corpora: Path | None) -> Iterator[Suite]:
    for application in APPLICATIONS:
        suite = Suite(f"tensmith.ort, {application.name}")
        try:
            files = application.prepare()
            theirs, ours = (application.run(engine, files) for engine in LAUNCHERS)
            suite.passed, suite.note = 1, f"largest error {largest_error(ours, theirs):.1e}"
        except Absent as reason:
            suite.skipped, suite.note = 1, str(reason)
        except RuntimeError as error:
            suite.failed[application.name] = str(error)
        yield suite


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]
