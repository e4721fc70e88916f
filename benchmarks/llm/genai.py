"""onnxruntime-genai as a peer, on the files of its own model builder."""

import json
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import onnxruntime_genai as og

from benchmarks.llm.engines import CAPACITY, Entry, Files
from tensmith.tools.model_folders import folder_of

# Level 4 multiplies in integers. Without the pruning, a prompt gets logits for every position.
_OPTIONS = ("accuracy_level=4", "prune_lm_head=true", "hf_token=false")


def entry(files: Files, weights: str, threads: int) -> Entry:
    def build(folder: Path) -> None:
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", "cpu"]
        command += ["-i", folder_of(files.model), "-o", folder, "-c", folder / "cache"]
        command += ["-p", weights.replace("f32", "fp32"), "--extra_options", *_OPTIONS]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise click.ClickException(f"its model builder failed:\n{done.stderr[-2000:]}")

    folder = files.made(f"genai-{weights}", build)
    settings = [lambda: GenAi(folder, threads)]
    return Entry("onnxruntime-genai", weights, folder / "model.onnx.data", settings)


class GenAi:
    """Its generator chooses the tokens itself."""

    def __init__(self, folder: Path, threads: int) -> None:
        og.disable_telemetry_events()
        config = og.Config(str(folder))
        session = {"session_options": {"intra_op_num_threads": threads}}
        config.overlay(json.dumps({"model": {"decoder": session}}))
        self._model, self._generators = og.Model(config), {}

    def start(self, prompts: np.ndarray) -> np.ndarray:
        if (rows := len(prompts)) in self._generators:
            self._generators[rows].rewind_to(0)
        else:
            options = og.GeneratorParams(self._model)
            options.set_search_options(
                batch_size=rows, max_length=CAPACITY, do_sample=False, repetition_penalty=1.0
            )
            self._generators[rows] = og.Generator(self._model, options)
        self._generator = self._generators[rows]
        self._generator.append_tokens(prompts.astype(np.int32))
        return self.step(prompts[:, -1])

    def step(self, tokens: np.ndarray) -> np.ndarray:
        self._generator.generate_next_token()
        return self._generator.get_next_tokens().copy()
