"""A buffer that the model changes as it runs is state: a mutable global."""

import operator
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import fx
from torch._ops import OpOverload
from torch._subclasses import FakeTensor
from torch.export import ExportedProgram, _trace
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils.hooks import RemovableHandle

from tensmith.compiler.dialects import util
from tensmith.compiler.dialects.idioms import cast_to
from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder.complex import Complex
from tensmith.compiler.frontends.builder.graph import current, emit
from tensmith.compiler.frontends.torch.importer import calls
from tensmith.compiler.ir import DenseElements
from tensmith.errors import CompileError


class Buffers:
    """Those of a module, which all of its traces have in common."""

    def __init__(self, programs: Sequence[ExportedProgram], has_siblings: bool) -> None:
        """With siblings, any buffer may be changed by one. The others fold to constants later."""
        written = (p.graph_signature.buffers_to_mutate.values() for p in programs)
        self.changed = list(dict.fromkeys(name for names in written for name in names))
        self._has_siblings = has_siblings
        self.variables: dict[str, util.GlobalOp] = {}

    def read(self, name: str, initial: Any) -> Any:
        if isinstance(initial, Complex) and name in self.changed:
            raise CompileError(f"the buffer {name!r} is complex, and so cannot be state")
        if (
            not isinstance(initial, tb.Tensor)
            or initial.constant is None
            or not (self._has_siblings or name in self.changed)
        ):
            return initial
        contents = DenseElements(initial.constant, initial.type)
        variable = util.GlobalOp(f"self.{name}", initial.type, contents, mutable=True)
        variable.state_name, variable.dtype = name, initial.dtype.name
        variable.is_torch_buffer = True
        self.variables[name] = variable
        with tb.layer(name):
            loaded = emit(util.GlobalLoadOp(variable.sym_name, variable.type))
        return tb.Tensor(loaded, initial.shape, initial.dtype)

    def write(self, results: Sequence[tb.Tensor]) -> None:
        for name, result in zip(self.changed, results, strict=True):
            variable, builder = self.variables[name], current().builder
            dtype = variable.dtype
            with tb.layer(name):
                value = cast_to(builder, result.astype(np.dtype(dtype)).value, variable.type)
                builder.insert(util.GlobalStoreOp(value, variable.sym_name))


class _Assigned(TorchFunctionMode):  # type: ignore[misc]
    """After `old.data = new`, which a trace would miss, ops that are given `old` take `new`."""

    def __init__(self) -> None:
        self.data: dict[Any, Any] = {}

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        operands = args, kwargs or {}
        args, kwargs = pytree.tree_map_only(torch.Tensor, lambda x: self.data.get(x, x), operands)
        return function(*args, **kwargs)


@contextmanager
def assignments_as_writes(module: torch.nn.Module) -> Iterator[None]:
    """Lets a trace see `self.buffer = x`, which PyTorch does only in the outermost module.

    A buffer that is new, or gets another shape or type, is left to `second_call`.
    """
    before: list[tuple[Any, dict[str, Any]]] = []
    assigned, redirection = _Assigned(), ExitStack()

    def assign(old: torch.Tensor, new: torch.Tensor) -> None:
        if old not in set(module.buffers()) or not _are_of_a_kind(old, new):
            name = next((repr(n) for n, x in module.named_parameters() if x is old), "a tensor")
            raise CompileError(
                f"the model assigns to .data of {name}, but only buffers of a fixed shape and type "
                "can be state; use register_buffer, or a new variable"
            )
        if not assigned.data:
            redirection.enter_context(assigned)
        assigned.data[old] = new.detach()

    def note(*_: object) -> None:
        data = property(torch.Tensor.detach, assign)
        redirection.enter_context(patch.object(FakeTensor, "data", data))
        before[:] = [(each._buffers, dict(each._buffers)) for each in module.modules()]

    def write(_: object, __: object, results: Any) -> Any:
        pairs = [(old[name], x) for now, old in before for name, x in now.items() if name in old]
        pairs = [(old, assigned.data.get(x, x)) for old, x in pairs]
        writes = [(old, x.clone()) for old, x in pairs if x is not old and _are_of_a_kind(old, x)]
        if writes:  # Any of them may be a view of an old value.
            results = pytree.tree_map_only(torch.Tensor, torch.clone, results)
        redirection.close()
        for old, x in writes:
            old.copy_(x)
        for now, old in before:
            now.clear()
            now.update(old)
        return results

    with (
        redirection,
        module.register_forward_pre_hook(note, prepend=True),
        module.register_forward_hook(write),
        patch.object(
            _trace, "register_buffer_assignment_hook", lambda *_: RemovableHandle(OrderedDict())
        ),
    ):
        yield


def _are_of_a_kind(a: Any, b: Any) -> bool:
    return a is not None and b is not None and (str(a.shape), a.dtype) == (str(b.shape), b.dtype)


def with_tied_buffers_joined(program: ExportedProgram) -> ExportedProgram:
    """PyTorch cannot change a buffer that has two names, as those of a layer used twice have."""
    for (first, first_name), *others in _written_together(program):
        for node, name in others:
            if _holder(program, name)[name] is _holder(program, first_name)[first_name]:
                node.replace_all_uses_with(first)
                node.meta["val"] = node.meta["val"].clone()
                _holder(program, name)[name] = _holder(program, name)[name].clone()
        program.graph_module.recompile()
    return program


def refuse_shared_writes(program: ExportedProgram) -> None:
    """A write to one buffer would have to show in another that views the same memory."""
    for group in _written_together(program):
        raise CompileError(
            f"the buffers {' and '.join(repr(name) for _, name in group)} share memory "
            "that the model writes to; keep one of them, and take views of it in forward"
        )


def writes_to_windows(program: ExportedProgram) -> bool:
    return any(node.target is torch.ops.aten.unfold.default for node in _written(program))


def _holder(program: ExportedProgram, name: str) -> Any:
    return program.state_dict if name in program.state_dict else program.constants


def _written_together(program: ExportedProgram) -> list[list[tuple[fx.Node, str]]]:
    """The groups of buffers that lie in one piece of memory which the program writes to."""
    names = program.graph_signature.inputs_to_buffers
    groups: dict[int, list[tuple[fx.Node, str]]] = {}
    for node in program.graph.find_nodes(op="placeholder"):
        if (name := names.get(node.name)) is not None:
            memory = _holder(program, name)[name].untyped_storage()._cdata
            groups.setdefault(memory, []).append((node, name))
    written = set(_written(program))
    return [g for g in groups.values() if len(g) > 1 and any(node in written for node, _ in g)]


def _result_alias(node: fx.Node) -> Any:
    """What the op's schema says if its result is its first operand, or a view of that."""
    results = node.target._schema.returns if isinstance(node.target, OpOverload) else []
    return results[0].alias_info if results else None


def _written(program: ExportedProgram) -> Iterator[fx.Node]:
    """Each node that writes in place, and all that it is a view of."""
    for node in calls(program.graph_module):
        if (alias := _result_alias(node)) and alias.is_write:
            while _is_view(node) and isinstance(node.args[0], fx.Node):
                yield (node := node.args[0])


def _is_view(node: fx.Node) -> bool:
    return node.target is operator.getitem or bool(_result_alias(node))
