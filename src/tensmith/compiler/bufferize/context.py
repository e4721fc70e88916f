"""What the functions of one module know of each other."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from tensmith.compiler.bufferize.interface import model_for
from tensmith.compiler.bufferize.options import Options
from tensmith.compiler.dialects import memref
from tensmith.compiler.dialects.builtin import ModuleOp, symbol_table
from tensmith.compiler.dialects.func import CallLike, FunctionLike
from tensmith.compiler.ir import DenseElements, MemRefType, Operation, TensorType


@dataclass(frozen=True)
class Summary:
    """What a function does to its arguments. All numbers are positions in its signature."""

    read: frozenset[int]
    written: frozenset[int]
    aliasing: frozenset[tuple[int, int]]  # (argument, result)
    equivalent: frozenset[tuple[int, int]] = frozenset()
    views: frozenset[int] = frozenset()  # results that hold nothing but the arguments' contents
    read_only: frozenset[int] = frozenset()  # results that may be a constant
    shared: frozenset[tuple[int, int]] = frozenset()  # (result, later result) that may overlap


class Context:
    def __init__(self, module: Operation, options: Options) -> None:
        self.module = module
        self.options = options
        self.symbols = symbol_table(module)
        self.summaries: dict[Operation, Summary] = {}
        self.called: set[Operation] = set()
        self.recursive: set[Operation] = set()  # or calling what is
        self.scopes = self._callees_first([module, *_scopes_in(module)])
        self._constants: dict[tuple[DenseElements, MemRefType], str] = {}
        self._name_counts: Counter[str] = Counter()

    def callee(self, call: CallLike) -> FunctionLike:
        function = self.symbols.get(call.callee.name)
        if not isinstance(function, FunctionLike):
            raise call.error(f"calls @{call.callee.name}, which is no function of its module")
        return function

    def skips_analysis(self, scope: Operation) -> bool:
        named = scope.attributes.get("sym_name") in self.options.no_analysis_func_filter
        return named or self.options.copy_before_write

    def _callees_first(self, scopes: list[Operation]) -> list[Operation]:
        sorter = TopologicalSorter[Operation](dict.fromkeys(scopes, ()))
        for scope in scopes[1:]:
            for callee in filter(has_tensor_signature, map(self.callee, scope.find(CallLike))):
                self.called.add(callee)
                sorter.add(scope, callee)
        with_order: list[Operation] = []
        with suppress(CycleError):  # the sorter still gives all that does not depend on a cycle
            sorter.prepare()
        while ready := sorter.get_ready():
            with_order += ready
            sorter.done(*ready)
        self.recursive = set(scopes) - set(with_order)
        return [*with_order, *(scope for scope in scopes if scope in self.recursive)]

    def global_for(self, value: DenseElements, type: MemRefType) -> str:
        """The name of a constant global that holds `value`, whose array is shared, not copied."""
        if (value, type) not in self._constants:
            shape = "x".join(map(str, type.shape))
            name = self._unused_name(f"__constant_{shape}x{type.element}")
            plain = TensorType(type.shape, type.element)
            contents = value if value.type == plain else DenseElements(value.array, plain)
            op = memref.GlobalOp(name, type, contents, self.options.buffer_alignment)
            self.symbols[name] = self.module.body.insert(op, self.module.body.first)
            self._constants[value, type] = name
        return self._constants[value, type]

    def _unused_name(self, stem: str) -> str:
        name = stem
        while name in self.symbols:
            name = f"{stem}_{self._name_counts[stem]}"
            self._name_counts[stem] += 1
        return name


def has_tensor_signature(function: FunctionLike) -> bool:
    signature = function.function_type
    return any(isinstance(type, TensorType) for type in (*signature.inputs, *signature.results))


def _scopes_in(parent: Operation) -> Iterator[Operation]:
    """The functions, initializers and the like, each of which is analysed on its own."""
    for op in (op for block in parent.blocks for op in block):
        if op.regions and not isinstance(op, ModuleOp) and not model_for(op).keeps_tensors:
            if op.isolated:
                yield op
            yield from _scopes_in(op)
