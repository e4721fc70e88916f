"""`torch.compile(model, backend="tensmith")`, for inference. Only that name is public."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import fx
from torch._functorch.aot_autograd import aot_module_simplified
from torch._guards import TracingContext
from torch._inductor import list_mode_options

from tensmith.compiler.dialects import arith
from tensmith.compiler.dialects.builtin import ModuleOp
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import noise
from tensmith.compiler.frontends.builder.parallel.offers import offering
from tensmith.compiler.frontends.torch import breaks, views, watching
from tensmith.compiler.frontends.torch.arrays import as_array, as_torch
from tensmith.compiler.frontends.torch.decompositions import decompositions
from tensmith.compiler.frontends.torch.importer import Importer, calls
from tensmith.compiler.frontends.torch.inputs import Symbols, declare
from tensmith.compiler.frontends.torch.programs import as_output
from tensmith.compiler.frontends.torch.rules import sampling
from tensmith.compiler.mlir import to_text
from tensmith.compiler.pipeline import compile_module
from tensmith.errors import CompileError, RunError
from tensmith.formats.program import Program
from tensmith.runtime.device_tensor import DeviceTensor
from tensmith.runtime.model import Model, load
from tensmith.tools.cache import Part, cached

MOST_VERSIONS = 3
"""So many sets of weights are compiled into one graph. Any further ones are passed as inputs."""


def compile_graph(
    graph: fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str = "default",
) -> Callable[..., Any]:
    """The modes tune Inductor, and all mean the same here."""
    if mode not in (modes := list_mode_options()):
        raise CompileError(f"mode must be one of {', '.join(modes)}, but is {mode!r}")
    if unknown := set(options or ()) - {"threads"}:
        raise CompileError(f"the only option is 'threads', but got {min(unknown)!r}")
    threads = (options or {}).get("threads", torch.get_num_threads())
    inputs = graph.graph.find_nodes(op="placeholder")
    written = [n for n, node in enumerate(inputs) if _is_written(node)]
    if any(map(_is_mistraced, graph.graph.nodes)) or views.overlap(written, example_inputs):
        return graph.forward  # type: ignore[no-any-return]
    results = graph.graph.output_node().args[0]
    assert isinstance(results, Sequence)
    tracked = [getattr(_example(node), "requires_grad", False) for node in results]
    final_mode = _drop_gradient_modes(graph)
    with torch.no_grad():
        forward = aot_module_simplified(
            graph, example_inputs, partial(_Graph, threads=threads), decompositions=decompositions()
        )

    def call(*arguments: Any) -> list[Any]:
        with torch.no_grad():  # A functional graph cannot show a write to one input in another.
            outputs = (graph if views.overlap(written, arguments) else forward)(*arguments)
        if final_mode is not None:
            torch.set_grad_enabled(final_mode)
        return [_NoBackward.of(y) if on else y for y, on in zip(outputs, tracked, strict=True)]

    return call


def _example(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, fx.Node) else node


def _is_written(node: fx.Node) -> bool:
    """Whether tracing has written to its memory, through any view."""
    return bool(torch.is_tensor(x := _example(node)) and (x.is_inference() or x._version))


def _is_mistraced(node: fx.Node) -> bool:
    """PyTorch has no right functional form of a write through `unfold`, or of `x.data = y`."""
    op = getattr(node.target, "overloadpacket", node.target)
    op = getattr(torch.Tensor, op, None) if node.op == "call_method" else op
    is_window = op in (torch.Tensor.unfold, torch.ops.aten.unfold)
    return op in (torch.Tensor.set_, torch.ops.aten.set_) or (is_window and _is_written(node))


def _drop_gradient_modes(graph: fx.GraphModule) -> bool | None:
    """Returns the mode that the graph would have left behind."""
    mode = None
    for node in graph.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled):
        mode = bool(node.args[0])
        graph.graph.erase_node(node)
    graph.recompile()
    return mode


class _NoBackward(torch.autograd.Function):  # type: ignore[misc]
    """Makes `backward` fail, where it would otherwise miss the gradients without a word."""

    @classmethod
    def of(cls, output: torch.Tensor) -> Any:
        with torch.enable_grad():
            return cls.apply(output, torch.empty(0, requires_grad=True))

    @staticmethod
    def forward(_: Any, output: torch.Tensor, __: torch.Tensor) -> torch.Tensor:
        return output.detach()

    @staticmethod
    def backward(*_: Any) -> Any:
        raise RunError("the tensmith backend is for inference, and computes no gradients")


class _Graph:
    """A functional ATen graph, whose results share memory as they would in eager mode."""

    _boxed_call = True

    def __init__(self, graph: fx.GraphModule, _: object, threads: int) -> None:
        self._inputs, self._outputs = _traced_values(graph)
        self._bases = views.viewed_inputs(len(self._outputs))
        weights = [n for n in _unchanged_parameters() if _is_static(self._inputs[n])]
        eager = breaks.move_shared_views_last(graph) | breaks.foreseen(graph)
        self._run = (
            _broken(graph, eager, weights, threads) if eager else _Compiled(graph, weights, threads)
        )

    def __call__(self, arguments: list[Any]) -> list[Any]:
        return [
            y if base is None else views.layout_of(traced, base, self._inputs, arguments)
            for y, traced, base in zip(
                self._run(arguments), self._outputs, self._bases, strict=True
            )
        ]


def _traced_values(graph: fx.GraphModule) -> tuple[list[Any], list[Any]]:
    inputs = [node.meta["val"] for node in graph.graph.find_nodes(op="placeholder")]
    results: Any = graph.graph.output_node().args[0]
    return inputs, [node.meta["val"] if isinstance(node, fx.Node) else node for node in results]


def _broken(
    graph: fx.GraphModule, eager: set[fx.Node], weights: list[int], threads: int
) -> breaks.Run:
    placeholders = graph.graph.find_nodes(op="placeholder")
    fixed = {placeholders[n] for n in weights}

    def compiled(piece: fx.GraphModule, inputs: list[fx.Node]) -> breaks.Run:
        return _Compiled(piece, [n for n, node in enumerate(inputs) if node in fixed], threads)

    return breaks.Broken(graph, eager, compiled)


class _Compiled:
    """A graph of ops that have rules. Its first call compiles it, as that brings the weights."""

    def __init__(self, graph: fx.GraphModule, weights: list[int], threads: int) -> None:
        self._graph, self._weights, self._threads = graph, weights, threads
        self._inputs, self._outputs = _traced_values(graph)
        self._device = _device_for([*self._inputs, *self._outputs])
        self._is_random = any(sampling.draws(node) for node in calls(graph))
        if self._is_random:
            self._inputs.append(torch.empty((), dtype=torch.int64))
        self._orders = [y.dim_order() if torch.is_tensor(y) else () for y in self._outputs]
        self._versions: dict[tuple[int, ...], Model] = {}
        self._pieces: breaks.Run | None = None
        """What runs instead, once a rule has refused its operands."""
        self._lock = threading.Lock()

    def __call__(self, arguments: list[Any]) -> Sequence[Any]:
        with self._lock:
            model = None if self._pieces else self._model_for(arguments)
        if model is None:
            assert self._pieces is not None
            return self._pieces(arguments)
        if self._is_random:  # so that `torch.manual_seed` decides the numbers
            arguments = [*arguments, torch.randint(2**62, ())]
        given = [arguments[int(spec.name)] for spec in model.inputs]
        if self._device == "cpu":
            results = model(*map(_as_input, given))
        else:
            results = model.functions["main"].call_placed(given, keeps=True)
        arrays = iter(results if isinstance(results, tuple) else [results])
        outputs = zip(self._outputs, self._orders, strict=True)
        return [None if y is None else _as_result(next(arrays), y, order) for y, order in outputs]

    def _model_for(self, arguments: list[Any]) -> Model | None:
        if not self._versions:
            watching.take_out_of_files([arguments[n] for n in self._weights])
        key = tuple(watching.fingerprint(arguments[n]) for n in self._weights)
        if key not in self._versions:
            if len(self._versions) == MOST_VERSIONS:
                self._weights, self._versions, key = [], {}, ()
            importer = Importer()
            try:
                module = self._import(importer, {n: as_array(arguments[n]) for n in self._weights})
            except CompileError:
                if not (refused := importer.refused.intersection(self._graph.graph.nodes)):
                    raise
                self._pieces = _broken(self._graph, refused, self._weights, self._threads)
                return None
            self._versions[key] = load(_compiled(module, self._device), self._device, self._threads)
        return self._versions[key]

    def _import(self, importer: Importer, weights: Mapping[int, Any]) -> ModuleOp:
        """An input is named by its position."""
        given = {n: traced for n, traced in enumerate(self._inputs) if n not in weights}

        def main(*arguments: tb.Tensor) -> list[tuple[str, tb.Tensor]]:
            bound = Symbols().bind([*zip(map(str, given), given.values(), arguments, strict=True)])
            values = dict(zip(given, bound, strict=True))
            values |= {n: tb.constant(array) for n, array in weights.items()}
            if self._is_random:
                noise.set_counter(values.pop(max(values)))
            results = importer.run(self._graph, *(values[n] for n in sorted(values)))
            return [
                (f"output.{n}", tb.transpose(as_output(y), order))
                for n, (y, order) in enumerate(zip(results, self._orders, strict=True))
                if y is not None
            ]

        with importer.refusals.raised_together(), offering(self._device != "cpu"):
            inputs = [declare(str(n), traced) for n, traced in given.items()]
            function = tb.entry_point("main", inputs, main)
        return noise.module_of(function)


def _device_for(traced: Sequence[Any]) -> str:
    """A graph that spans several cards, or any other kind of GPU, runs on the CPU."""
    cards = {x.device for x in traced if torch.is_tensor(x) and x.is_cuda}
    return str(cards.pop()) if len(cards) == 1 and not torch.version.hip else "cpu"


def _compiled(module: ModuleOp, device: str) -> Program:
    target = device.partition(":")[0]
    constants = (arith.constant_elements(op.result) for op in module.find(arith.ConstantOp))
    parts: list[Part] = [target, to_text(module, locations=True, elide_above=0)]
    parts += [elements.array for elements in constants if elements is not None]
    return cached(lambda: parts, lambda: compile_module(module, targets=target))


def _unchanged_parameters() -> list[int]:
    """The positions of the parameters and buffers that the graph being compiled only reads."""
    facts = TracingContext.get().fw_metadata
    if facts is None:
        return []
    return [n for n in facts.static_input_indices if not facts.input_info[n].mutates_data]


def _is_static(traced: Any) -> bool:
    return torch.is_tensor(traced) and all(isinstance(size, int) for size in traced.shape)


def _as_input(argument: Any) -> Any:
    return as_array(argument) if torch.is_tensor(argument) else argument


def _as_result(array: Any, traced: Any, order: Sequence[int]) -> Any:
    """A tensor is laid out as it would be in eager mode, since a later `view` may rely on that."""
    if torch.is_tensor(traced):
        tensor = torch.from_dlpack(array) if isinstance(array, DeviceTensor) else as_torch(array)
        return tensor.permute([*map(order.index, range(len(order)))]).to(traced.device)
    number = np.asarray(array).item()
    return bool(number) if isinstance(traced, bool | torch.SymBool) else number
