"""How each engine compiles, loads and runs a model. A process imports only the one it times."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from benchmarks.workloads import TOLERANCES

Run = Callable[[dict[str, np.ndarray]], np.ndarray]
Command = list[str | Path]


class Engine:
    title: str
    distribution: str
    module: str
    suffix = ""
    """Of the file that it compiles to."""
    is_kept = False
    """Whether that file stays beside the workload, for later runs."""
    precisions = tuple(TOLERANCES)
    """Those of Tensmith beside which it is timed, unless engines are named."""

    def __init__(self, precision: str = "f32") -> None:
        """That of Tensmith. A peer runs as it comes, unless this is f32."""
        self.precision = precision

    def compile_commands(self, model: Path, output: Path) -> list[Command]:
        """What makes `output`. Nothing, for an engine that loads the ONNX file itself."""
        return []

    def library(self) -> Any:
        return importlib.import_module(self.module)

    def load(self, path: Path, threads: int) -> Run:
        raise NotImplementedError


class Tensmith(Engine):
    title, distribution, module = "Tensmith", "tensmith", "tensmith.runtime.model"
    suffix = ".tsm"

    def compile_commands(self, model: Path, output: Path) -> list[Command]:
        options = ["--precision", self.precision, "-o", output]
        return [[sys.executable, "-m", "tensmith", "compile", model, *options]]

    def load(self, path: Path, threads: int) -> Run:
        model = self.library().load(path, threads=threads)
        return lambda feed: model(**feed)


class TensmithInF32(Tensmith):
    title, precisions = "Tensmith in f32", ("bf16", "int8")

    def __init__(self, precision: str = "f32") -> None:
        super().__init__("f32")


class OnnxRuntime(Engine):
    title, distribution, module = "ONNX Runtime", "onnxruntime", "onnxruntime"

    def load(self, path: Path, threads: int) -> Run:
        ort = self.library()
        ort.disable_telemetry_events()
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        names = [session.get_outputs()[0].name]
        return lambda feed: session.run(names, feed)[0]


class QuantisedOnnxRuntime(OnnxRuntime):
    title, precisions = "ONNX Runtime, quantised", ("int8",)
    suffix, is_kept = ".onnx", True

    def compile_commands(self, model: Path, output: Path) -> list[Command]:
        return [[sys.executable, "-m", "benchmarks.quantise", model, output]]


class OpenVino(Engine):
    title, distribution, module = "OpenVINO", "openvino", "openvino"

    def library(self) -> Any:
        sys.modules["openvino.tools.ovc"] = None  # Importing the converter would send telemetry.
        return super().library()

    def load(self, path: Path, threads: int) -> Run:
        options = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_HYPER_THREADING": True,  # Or else it may use fewer threads than the others.
        }
        if self.precision == "f32":  # As it comes, it multiplies in bf16 where the CPU has that.
            options["INFERENCE_PRECISION_HINT"] = "f32"
        request = self.library().Core().compile_model(path, "CPU", options).create_infer_request()
        return lambda feed: request.infer(feed, share_inputs=True)[0]


class Iree(Engine):
    title, distribution, module = "IREE", "iree-base-runtime", "iree.runtime"
    suffix = ".vmfb"
    FLAGS = (
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=host",
        "--iree-opt-level=O3",
        "--iree-opt-data-tiling",
        "--iree-llvmcpu-stack-allocation-limit=1048576",
    )
    _IM2COL = ("--iree-global-opt-use-im2col-for-convs=true",)
    _UPGRADE = ("--opset-version=17",)  # The importer does not take opset 11.
    COMPILE_FLAGS: ClassVar = {"resnet50": _IM2COL, "mobilenetv2": _IM2COL}
    IMPORT_FLAGS: ClassVar = {"xenova": _UPGRADE, "xenova-int8": _UPGRADE}

    def compile_commands(self, model: Path, output: Path) -> list[Command]:
        tools, text = Path(sys.executable).parent, output.with_suffix(".mlir")
        name = model.parent.name
        return [
            [tools / "iree-import-onnx", model, *self.IMPORT_FLAGS.get(name, ()), "-o", text],
            [
                tools / "iree-compile",
                text,
                *self.FLAGS,
                *self.COMPILE_FLAGS.get(name, ()),
                "-o",
                output,
            ],
        ]

    def load(self, path: Path, threads: int) -> Run:
        iree = self.library()
        iree.flags.parse_flags(f"--task_topology_group_count={threads}")
        module = iree.load_vm_flatbuffer_file(str(path), driver="local-task")
        [name] = [n for n in module.vm_module.function_names if "$" not in n and n[:2] != "__"]
        function = module[name]
        return lambda feed: function(*feed.values()).to_host()


ENGINES = {
    "tensmith": Tensmith,
    "tensmith-f32": TensmithInF32,
    "onnxruntime": OnnxRuntime,
    "onnxruntime-int8": QuantisedOnnxRuntime,
    "openvino": OpenVino,
    "iree": Iree,
}
