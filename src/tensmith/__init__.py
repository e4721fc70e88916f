"""An ahead-of-time compiler and runtime for machine-learning models.

    tensmith.compile("model.onnx").save("model.tsm")
    y = tensmith.load("model.tsm")(x)

What this module exports is public, and so are `tensmith.hal` and `tensmith.llm`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

from tensmith import errors
from tensmith.errors import CompileError, Error, InputError, InternalError, LoadError, RunError

if TYPE_CHECKING:
    from tensmith.formats.program import Program
    from tensmith.runtime.device_tensor import DeviceTensor
    from tensmith.runtime.model import Model, load
    from tensmith.tools.export import export

    _Shapes = Mapping[str, Sequence[int | str]]

__version__ = "0.1.0"
__all__ = [
    "CompileError",
    "DeviceTensor",
    "Error",
    "InputError",
    "InternalError",
    "LoadError",
    "Model",
    "Program",
    "RunError",
    "compile",
    "export",
    "load",
]

# These are imported at their first use, so that the command line starts without NumPy.
_HOMES = {
    "Program": "formats.program",
    "DeviceTensor": "runtime.device_tensor",
    "Model": "runtime.model",
    "load": "runtime.model",
    "export": "tools.export",
}


def compile(
    source: object,
    example_inputs: Sequence[object] | Mapping[str, object] | None = None,
    *,
    targets: str | Sequence[str] = "cpu",
    shapes: _Shapes | Mapping[str, _Shapes] | None = None,
    values: Mapping[str, object] | None = None,
    precision: str = "f32",
    calibration: Iterable[object] | None = None,
    max_error: float | None = None,
    weights: str | None = None,
    state: Mapping[str, str] | None = None,
    capacity: int = 2048,
    rows: int | None = None,
    cache: str | None = None,
) -> Program:
    """Compiles a model's file, its bytes or a model in memory, or raises a `CompileError`.

    A `torch.nn.Module` needs `example_inputs`: its arguments, by position or by name.
    `targets` names one or more of "cpu" (this machine), "cpu:portable", "cuda", "vulkan" and so on.
    `shapes` pins or names the dimensions of inputs, as in `{"input_ids": (1, "seq")}`.
    `values` makes inputs constants, as in `{"rate": 16000}`. In both, a `*` matches any text.
    `precision` lets matrices be multiplied in "bf16", a CPU's "int8" or a GPU's "f16".
    `max_error` is the relative L2 error allowed in each output. Each layer's precision is then
    chosen, and measured on `calibration`: sample inputs, each a tuple or a dict by name.
    `weights` stores those of matmuls and convolutions as "f16", "bf16", "int8" or "int4". The last
    is fitted to any `calibration`.
    `state` keeps outputs in the model, as its next call's inputs: `{"past.*": "present.*"}`. One
    that grows holds at most `capacity` along that axis. `cache` keeps it as "f16" or "bf16".
    `rows` keeps that many states, each of its own length. A last input, "rows", names a call's.
    A mapping of sources, as in `{"prefill": a, "decode": b}`, gives entry points that share weights
    and state. `example_inputs`, `shapes` and `values` may then be given under the same names.
    """
    try:
        kept = import_module("tensmith.compiler.state.options").StateOptions
        imports = {"shapes": shapes, "values": values, "state": kept(state, capacity, rows, cache)}
        if calibration is not None or max_error is not None:
            choosing = import_module("tensmith.tools.calibration.choosing")
            samples = import_module("tensmith.tools.calibration.samples")
            named = None if calibration is None else samples.numbered(calibration)
            budget = choosing.Budget(max_error, named, targets, precision, weights)
            program = choosing.compile_within(budget, source, example_inputs, **imports)
        else:
            program = import_module("tensmith.compiler.pipeline").compile_model(
                source,
                example_inputs,
                targets=targets,
                precision=precision,
                weights=weights,
                **imports,
            )
    except ModuleNotFoundError as error:
        raise CompileError(errors.explain_missing_package(error)) from None
    return cast("Program", program)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("hal", "llm"):
            return import_module(f"tensmith.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'tensmith' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"tensmith.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
