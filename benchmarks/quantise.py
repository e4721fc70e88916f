"""Runs ONNX Runtime's quantiser on a workload: `python -m benchmarks.quantise MODEL OUTPUT`.

As its docs advise, convolutional nets are quantised statically, and transformers dynamically.
The static ones are calibrated on the very inputs that they are then checked on.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from benchmarks import workloads


class _Inputs(quantization.CalibrationDataReader):
    def __init__(self, workload: Path) -> None:
        cases = workloads.cases(workload).values()
        self._feeds = (dict(np.load(path)) for case in cases for path, _ in workloads.calls(case))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def quantise(model: Path, output: Path) -> None:
    """The file appears only when it is whole."""
    source = onnx.load(model)
    ops = Counter(node.op_type for node in source.graph.node)
    with tempfile.TemporaryDirectory(dir=output.parent) as folder:
        whole, prepared, quantised = (Path(folder, f"{step}.onnx") for step in range(3))
        onnx.save(source, whole)  # The quantiser does not find external data.
        quantization.quant_pre_process(whole, prepared, skip_symbolic_shape=True)
        if ops["Conv"] > ops["MatMul"]:
            unsigned = quantization.QuantType.QUInt8  # which x86 multiplies fastest
            quantization.quantize_static(
                prepared,
                quantised,
                _Inputs(model.parent),
                per_channel=True,
                activation_type=unsigned,
            )
        else:
            quantization.quantize_dynamic(prepared, quantised, ["MatMul"], per_channel=True)
        quantised.rename(output)


if __name__ == "__main__":
    quantise(*map(Path, sys.argv[1:]))
