"""SessionOptions and RunOptions. Most of their fields tune ONNX Runtime and have no effect here."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn

from .. import _core
from ._errors import GET_THE_PEER, NOT_IMPLEMENTED

_CONTEXT_ENTRY = "ep.context_enable"
_MEMORY_FILE_ENTRY = "session.collect_node_memory_stats_to_file"
_VALUE_LAYOUT_ENTRY = "session.gqa_value_layout"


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


def unsupported(what: str, way_out: str) -> Callable[..., NoReturn]:
    def refuse(*_arguments: object, **_keywords: object) -> NoReturn:
        raise NOT_IMPLEMENTED.error(f"inferq does not support {what}; {way_out}")

    return refuse


@dataclass(slots=True, eq=False)
class _CommonOptions:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    entries: dict[str, str] = field(default_factory=dict)

    def _entry(self, key: str) -> str:
        if key not in self.entries:
            raise RuntimeError(f"{type(self).__name__} does not have configuration with key: {key}")
        return self.entries[key]


@dataclass(slots=True, eq=False)
class SessionOptions(_CommonOptions):
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    fixed_sizes: dict[str, int] = field(default_factory=dict)
    denoted_sizes: dict[str, int] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self.entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def has_providers(self) -> bool:
        return False

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Shows in the session's inputs and outputs. The engine is as fast without it."""
        self.fixed_sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self.denoted_sizes[denotation.lower()] = size

    def _check_results(self, is_on_cpu: bool) -> None:
        """Refuses what would change the results or the files that ONNX Runtime gives."""
        entry = self.entries.get
        refused = {
            "optimized_model_filepath": self.optimized_model_filepath,
            _MEMORY_FILE_ENTRY: entry(_MEMORY_FILE_ENTRY),
            _CONTEXT_ENTRY: entry(_CONTEXT_ENTRY) == "1" and not is_on_cpu,
        }
        for name in filter(refused.get, refused):
            raise NOT_IMPLEMENTED.error(
                f"inferq writes no file for {name}; leave it unset, or {GET_THE_PEER}"
            )
        if entry(_VALUE_LAYOUT_ENTRY, "BNSH") != "BNSH":
            raise NOT_IMPLEMENTED.error(f"inferq supports only BNSH for {_VALUE_LAYOUT_ENTRY}")

    add_initializer = unsupported("replacing weights", "save them in the model")
    add_external_initializers = add_initializer
    add_external_initializers_from_files_in_memory = unsupported(
        "external data in memory", "load the model from its path"
    )
    register_custom_ops_library = unsupported(
        "custom operators", "export the model with standard ones"
    )


@dataclass(slots=True, eq=False)
class RunOptions(_CommonOptions):
    only_execute_path_to_fetches: bool = False
    token: _core.Token = field(default_factory=_core.Token)

    @property
    def terminate(self) -> bool:
        """While true, every run with these options ends with an error. Any thread may set it."""
        return self.token.cancelled

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self.token.cancelled = value

    def add_run_config_entry(self, key: str, value: str) -> None:
        self.entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entry(key)

    add_active_adapter = unsupported("LoRA adapters", "merge the adapter into the model")
