"""The options of a session and of a run. Those that say nothing else here have no effect."""

from collections.abc import Sequence
from enum import IntEnum

from tensmith.ort import errors
from tensmith.ort.source import Edits
from tensmith.ort.values import OrtValue


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = CPU = -1
    DEFAULT = 0


class _Options:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}

    def __setattr__(self, name: str, value: object) -> None:
        if not (name.startswith("_") or hasattr(type(self), name)):
            raise AttributeError(f"{type(self).__name__} has no option {name!r}")
        super().__setattr__(name, value)

    def _set_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def _get_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"{type(self).__name__} does not have configuration with key: {key}")
        return self._entries[key]


class SessionOptions(_Options):
    intra_op_num_threads: int = 0
    """The threads of a call. With 0, there is one for each CPU that the process may use."""
    optimized_model_filepath: str = ""
    """Gets a copy of the model, for the programs that open that file later."""
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    def __init__(self) -> None:
        super().__init__()
        self._edits = Edits({}, {}, [], {})

    @property
    def edits(self) -> Edits:
        """What the methods have gathered, for the session."""
        return self._edits

    @property
    def data_folder(self) -> str | None:
        """Where a config entry says that external data lies."""
        return self._entries.get("session.model_external_initializers_file_folder_path")

    add_session_config_entry = _Options._set_entry
    get_session_config_entry = _Options._get_entry

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.edits.sizes_by_name[name] = int(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self.edits.sizes_by_denotation[denotation.upper()] = int(size)

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """A session takes a copy of the value when it opens."""
        self.edits.initializers[name] = value.numpy()

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)
            self.edits.required.append(name)

    def add_external_initializers_from_files_in_memory(self, *files: object) -> None:
        raise errors.NotImplemented("Tensmith reads external data from files beside the model")

    def register_custom_ops_library(self, path: str) -> None:
        """The library is not loaded, so a model that uses its ops is refused when it opens."""

    def has_providers(self) -> bool:
        return False


class RunOptions(_Options):
    terminate: bool = False
    """Makes later runs fail. One that has begun is not stopped."""
    only_execute_path_to_fetches: bool = False

    add_run_config_entry = _Options._set_entry
    get_run_config_entry = _Options._get_entry

    def add_active_adapter(self, adapter: object) -> None:
        raise errors.NotImplemented("Tensmith has no adapters; feed their tensors as inputs")
