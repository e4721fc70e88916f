"""The options of One-Shot Bufferize, and the combinations that it refuses."""

from dataclasses import dataclass, field

from tensmith.compiler.ir import Attribute, Operation, TensorType
from tensmith.errors import CompileError

HEURISTICS = ("bottom-up", "top-down", "bottom-up-from-terminators", "fuzzer")
INFER_LAYOUT = "infer-layout-map"
IDENTITY_LAYOUT = "identity-layout-map"
DYNAMIC_LAYOUT = "fully-dynamic-layout-map"

_CHOICES = {
    "analysis-heuristic": HEURISTICS,
    "function-boundary-type-conversion": (INFER_LAYOUT, IDENTITY_LAYOUT, DYNAMIC_LAYOUT),
    "unknown-type-conversion": (DYNAMIC_LAYOUT, IDENTITY_LAYOUT),
}
_EXCLUDES = {
    "must-infer-memory-space": "use-encoding-for-memory-space",
    "copy-before-write": "test-analysis-only",
}
_REQUIRES = {
    "print-conflicts": "test-analysis-only",
    "dump-alias-sets": "test-analysis-only",
    "no-analysis-func-filter": "bufferize-function-boundaries",
}


@dataclass(frozen=True)
class Options:
    analysis_heuristic: str = "bottom-up"
    analysis_fuzzer_seed: int = 0
    bufferize_function_boundaries: bool = False
    function_boundary_type_conversion: str = INFER_LAYOUT
    unknown_type_conversion: str = DYNAMIC_LAYOUT
    allow_return_allocs_from_loops: bool = False
    allow_unknown_ops: bool = False
    dialect_filter: tuple[str, ...] = ()
    copy_before_write: bool = False
    no_analysis_func_filter: tuple[str, ...] = ()
    must_infer_memory_space: bool = False
    use_encoding_for_memory_space: bool = False
    check_parallel_regions: bool = field(
        default=True, metadata={"aliases": ("may-have-parallel-regions",)}
    )
    trace_slices: bool = False  # off unless asked for, since MLIR decides without it
    buffer_alignment: int = 64
    test_analysis_only: bool = False
    print_conflicts: bool = False
    dump_alias_sets: bool = False

    def __post_init__(self) -> None:
        given = {name.replace("_", "-"): value for name, value in vars(self).items()}
        for name, choices in _CHOICES.items():
            if given[name] not in choices:
                raise CompileError(
                    f"'{name}' cannot be '{given[name]}'; choose from {', '.join(choices)}"
                )
        for name, other in _EXCLUDES.items():
            if given[name] and given[other]:
                raise CompileError(f"'{name}' cannot be used with '{other}'")
        for name, other in _REQUIRES.items():
            if given[name] and not given[other]:
                raise CompileError(f"'{name}' requires '{other}'")
        if self.buffer_alignment < 0 or self.buffer_alignment.bit_count() > 1:
            raise CompileError(
                f"'buffer-alignment' must be 0 or a power of two, not {self.buffer_alignment}"
            )

    def allows(self, op: Operation) -> bool:
        """Whether `op` passes the dialect filter."""
        return not self.dialect_filter or op.name.partition(".")[0] in self.dialect_filter

    def memory_space(self, type: TensorType, op: Operation) -> Attribute:
        """The memory space of a buffer of `op` that takes none from another buffer."""
        if self.must_infer_memory_space:
            raise op.error(f"could not infer memory space of {type}")
        return type.encoding if self.use_encoding_for_memory_space else None
