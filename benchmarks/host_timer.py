"""Estimates the host time of code that drives a GPU. benchmarks.host_time states the method."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from agents.training.devices import GraphedFunction
from benchmarks.harness import measure_seconds, print_result
from edgegym.backends import TorchBackend

CPU = torch.device("cpu")
META = torch.device("meta")
# Assumed host seconds per event. None of them has been measured on a GPU.
ASSUMED_SECONDS = {
    "operations": 5e-6,  # the driver's launch, in addition to torch's dispatch
    "graph replays": 20e-6,  # with the Python code of PreparedLaunch or GraphedFunction
    "graph nodes": 0.5e-6,
    "direct launches": 1e-3,  # numba-cuda-mlir infers the types of the arguments in Python
    "reads": 20e-6,  # without the wait for the device's work
    "uploads": 10e-6,
    "uploaded bytes": 1 / 10e9,  # from pageable memory
}
CALIBRATION_CALLS = 1000


class HostTime(NamedTuple):
    """Means per call of the measured function."""

    measured_seconds: float  # Python, NumPy and operations on CPU tensors
    modeled_seconds: float  # the cost of the events in counts
    counts: dict[str, float]

    @property
    def seconds(self) -> float:
        return self.measured_seconds + self.modeled_seconds


class HostTimer(TorchDispatchMode):
    """Counts the calls that would reach a GPU. simulate_gpu creates it."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[str] = Counter()
        self.excluded_seconds = 0.0
        self.dispatch_count = 0
        self.is_capturing = False

    def __torch_dispatch__(
        self,
        operation: torch._ops.OpOverload,
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        start_time = time.process_time()
        result = self._read_device(operation, args, kwargs or {})
        if result is None:
            result = operation(*args, **(kwargs or {}))
        operation_seconds = time.process_time() - start_time
        tensors = [leaf for leaf in tree_leaves((args, result)) if isinstance(leaf, torch.Tensor)]
        is_on_device = any(tensor.is_meta for tensor in tensors)
        if is_on_device:
            self._count_operation(operation, tensors)
        self.dispatch_count += 1
        self.excluded_seconds += time.process_time() - start_time
        if not is_on_device:
            self.excluded_seconds -= operation_seconds
        return result

    def _read_device(
        self, operation: torch._ops.OpOverload, args: Sequence[object], kwargs: dict[str, object]
    ) -> object:
        """Count an operation that needs a meta tensor's data, and return a placeholder; else None.

        A scalar is 0, every element is nonzero, and a copy on the CPU is random.
        """
        tensor = args[0] if args else None
        if self.is_capturing or not isinstance(tensor, torch.Tensor) or not tensor.is_meta:
            return None
        result: object
        if operation is torch.ops.aten._local_scalar_dense.default:
            result = torch.zeros((), dtype=tensor.dtype).item()
        elif operation is torch.ops.aten.nonzero.default:
            result = tensor.new_empty(tensor.numel(), tensor.ndim, dtype=torch.int64)
        elif operation is torch.ops.aten._to_copy.default and kwargs.get("device") == CPU:
            result = torch.rand(tensor.shape).to(tensor.dtype)
        else:
            return None
        self.counts["reads"] += 1
        return result

    def _count_operation(
        self, operation: torch._ops.OpOverload, tensors: list[torch.Tensor]
    ) -> None:
        is_copy = operation in (torch.ops.aten._to_copy.default, torch.ops.aten.copy_.default)
        uploads = [tensor for tensor in tensors if tensor.is_cpu and (is_copy or tensor.ndim > 0)]
        if uploads and self.is_capturing:
            raise RuntimeError(f"{operation} reads a CPU tensor, which a CUDA graph cannot capture")
        self.counts["views" if operation.is_view else "operations"] += 1
        self.counts["uploads"] += len(uploads)
        self.counts["uploaded bytes"] += sum(tensor.nbytes for tensor in uploads)

    def count_replay(self, node_count: int) -> None:
        self.counts["graph replays"] += 1
        self.counts["graph nodes"] += node_count

    def capture_graph(self, function: Callable[[], object]) -> tuple[object, int]:
        """Return function's result and its number of nodes. A capture is set-up: it is free."""
        previous_counts = self.counts.copy()
        previous_dispatch_count = self.dispatch_count
        previous_excluded_seconds = self.excluded_seconds
        start_time = time.process_time()
        with patch.object(self, "is_capturing", True):
            result = function()
        counts = self.counts - previous_counts
        self.counts = previous_counts
        self.dispatch_count = previous_dispatch_count
        self.excluded_seconds = previous_excluded_seconds + time.process_time() - start_time
        return result, counts["operations"] + counts["direct launches"]

    def _time_calls(self, function: Callable[[], object], call_count: int) -> float:
        """Return the seconds of call_count calls outside __torch_dispatch__ and captures."""
        self.counts = Counter()
        self.excluded_seconds = 0.0
        self.dispatch_count = 0
        with self:
            start_time = time.process_time()
            for _ in range(call_count):
                function()
            return time.process_time() - start_time - self.excluded_seconds

    def measure_calls(
        self, function: Callable[[], object], call_count: int = 1, repeats: int = 5
    ) -> HostTime:
        """Return the median of repeats runs of call_count calls, after one run of warm-up.

        call_count should cover a whole period of the work, such as an episode with its reset.
        """
        seconds_per_event = _measure_event_seconds()
        # The operation that prices the others in _measure_event_seconds.
        multiply = partial(torch.mul, torch.zeros(2, device=META), 2)
        self._time_calls(function, call_count)
        results = []
        for _ in range(repeats):
            dispatch_times = [self._time_calls(multiply, CALIBRATION_CALLS) for _ in range(3)]
            # The least overhead is subtracted, so that an error lowers the ceiling.
            seconds_per_dispatch = min(dispatch_times) / self.dispatch_count
            seconds = self._time_calls(function, call_count)
            seconds -= self.dispatch_count * seconds_per_dispatch
            counts = {name: count / call_count for name, count in self.counts.items() if count}
            modeled_seconds = sum(seconds_per_event[name] * counts[name] for name in counts)
            results.append(HostTime(seconds / call_count, modeled_seconds, counts))
        median = sorted(results, key=lambda result: result.seconds)[repeats // 2]
        if median.measured_seconds < 0:
            raise RuntimeError("the calibration exceeds the measured time; use an idle machine")
        return median


def _measure_event_seconds() -> dict[str, float]:
    """Return ASSUMED_SECONDS plus the time of torch's dispatch, measured on a tiny CPU tensor."""
    tensor = torch.zeros(2)
    calls = range(CALIBRATION_CALLS)
    operation_seconds = measure_seconds(lambda: [tensor * 2 for _ in calls]) / len(calls)
    view_seconds = measure_seconds(lambda: [tensor[1:] for _ in calls]) / len(calls)
    return ASSUMED_SECONDS | {
        "operations": ASSUMED_SECONDS["operations"] + operation_seconds,
        "views": view_seconds,
    }


@contextmanager
def simulate_gpu() -> Iterator[HostTimer]:
    """Make kernels and graphs on the meta device report to a timer. Create envs in this context."""
    timer = HostTimer()
    captures: dict[GraphedFunction[Any], tuple[object, int]] = {}
    warmed_up: set[GraphedFunction[Any]] = set()
    original_bind_kernel = TorchBackend.bind_kernel

    def call_graphed_function(graphed: GraphedFunction[Any]) -> object:
        if graphed.device != META:
            return graphed.function()
        if graphed not in warmed_up:
            warmed_up.add(graphed)
            return graphed.function()
        if graphed not in captures:
            captures[graphed] = timer.capture_graph(graphed.function)
        result, node_count = captures[graphed]
        timer.count_replay(node_count)
        return result

    def bind_kernel(backend: TorchBackend, *args: Any, **kwargs: Any) -> Callable[[], object]:
        if backend.device != META:
            return original_bind_kernel(backend, *args, **kwargs)
        is_loaded = False

        def launch() -> None:
            nonlocal is_loaded
            if is_loaded and not timer.is_capturing:
                timer.count_replay(node_count=1)
            else:
                timer.counts["direct launches"] += 1
            is_loaded = True

        return launch

    with (
        patch.object(GraphedFunction, "__call__", call_graphed_function),
        patch.object(TorchBackend, "bind_kernel", bind_kernel),
    ):
        yield timer


def print_host_time(label: str, host_time: HostTime, sample_count: int, unit: str) -> None:
    """Print the time of a call that processes sample_count units, and the ceiling that follows."""
    ceiling = sample_count / host_time.seconds / 1e6
    print_result(label, f"at most {ceiling:,.1f} million {unit}/s")
    print_result(
        "  ms per step: measured + modeled",
        f"{1000 * host_time.measured_seconds:.3f} + {1000 * host_time.modeled_seconds:.3f}",
    )
    counts = (f"{count:,.2f} {name}" for name, count in sorted(host_time.counts.items()))
    print_result(f"  {', '.join(counts)}", "")
