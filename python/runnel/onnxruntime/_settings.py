"""SessionOptions and RunOptions. Most of their fields steer parts that runnel does not have."""

import enum
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from .._session import Session
from .capi import onnxruntime_pybind11_state as errors


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True)
class _Common:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"{type(self).__name__} does not have configuration with key: {key}")
        return self._entries[key]


@dataclass(slots=True)
class SessionOptions(_Common):
    intra_op_num_threads: int = 0
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    _extents: dict[str, int] = field(default_factory=dict, repr=False)

    # These have no effect.
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    def add_free_dimension_override_by_name(self, name: str, extent: int) -> None:
        self._extents[name] = extent

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def register_custom_ops_library(self, path: str) -> None:
        raise errors.Fail(f"runnel cannot load ONNX Runtime's custom operators from {path}")


@dataclass(slots=True)
class RunOptions(_Common):
    only_execute_path_to_fetches: bool = False
    _terminate: bool = False
    _running: set[Session] = field(default_factory=set, repr=False)
    # Keeps a cancellation from reaching a session that has passed on to another caller.
    _lock: threading.Lock = field(default_factory=threading.Lock, repr=False)

    @property
    def terminate(self) -> bool:
        """Setting it ends the runs that use these options, and refuses new ones."""
        return self._terminate

    @terminate.setter
    def terminate(self, value: bool) -> None:
        with self._lock:
            self._terminate = value
            for session in self._running if value else ():
                session.cancel()

    @contextmanager
    def _watching(self, session: Session) -> Iterator[None]:
        with self._lock:
            if self._terminate:
                raise errors.Fail("Exiting due to terminate flag being set to true.")
            self._running.add(session)
        try:
            yield
        finally:
            with self._lock:
                self._running.remove(session)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entry(key)
