"""Device selection, random state, mixed precision and CUDA graphs."""

import os
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch

from edgegym.backends import is_cuda_compiler_installed
from edgegym.gc_utils import disable_gc

MIN_BFLOAT16_CAPABILITY = 8  # The major CUDA compute capability of Ampere.


def select_device(name: str) -> torch.device:
    """Resolve "auto", "cpu", "cuda" or "cuda:N". Under torchrun, processes cycle over the GPUs."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    device_type, _, index_text = name.partition(":")
    if device_type != "cuda" or (index_text and not index_text.isdigit()):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', got {name!r}")
    gpu_count = torch.cuda.device_count()
    if int(index_text or 0) >= gpu_count:
        raise ValueError(
            f"device is {name!r}, but torch {torch.__version__} sees {gpu_count} CUDA devices; "
            "use device 'cpu' or 'auto'"
        )
    if index_text:
        return torch.device("cuda", int(index_text))
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    return torch.device("cuda", local_rank % gpu_count)


def select_env_device(device: torch.device, device_step: bool) -> torch.device | None:
    """Return the device of the envs for a model on device, or None for NumPy envs."""
    can_compile = device.type == "meta" or (device.type == "cuda" and is_cuda_compiler_installed())
    return device if device_step and can_compile else None


def fork_rng(device: torch.device | None = None) -> AbstractContextManager[object]:
    """Restore the caller's random state on exit: the CPU's, and that of device."""
    gpu_indices = [device.index] if device is not None and device.type == "cuda" else []
    return torch.random.fork_rng(gpu_indices)


def seed_torch(device: torch.device, seed: int) -> None:
    """Seed the CPU's generator and that of device. torch.manual_seed would seed every GPU."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


def enable_mixed_precision(device: torch.device, enabled: bool) -> AbstractContextManager[object]:
    """Autocast to bfloat16, if enabled and the hardware supports it natively."""
    if device.type == "cuda":
        enabled = enabled and torch.cuda.get_device_capability(device)[0] >= MIN_BFLOAT16_CAPABILITY
    else:
        enabled = enabled and torch.cpu.get_capabilities().get("avx512_bf16", False)
    device_type = "cuda" if device.type == "cuda" else "cpu"
    # Cached casts would be stale when a CUDA graph is replayed.
    return torch.autocast(device_type, torch.bfloat16, enabled, cache_enabled=False)


class GraphedFunction[T]:
    """Calls a function of no arguments, on a GPU as a CUDA graph from the second call on.

    The function must read and write only tensors whose addresses stay fixed. If it synchronizes
    with the host, it cannot be captured, and always runs eagerly.
    """

    def __init__(self, function: Callable[[], T], device: torch.device | None) -> None:
        self.function = function
        self.device = device
        self.is_capturable = device is not None and device.type == "cuda"
        self.graph: torch.cuda.CUDAGraph | None = None
        self.stream: torch.cuda.Stream | None = None
        self.result: T  # Set by the capture. Each replay overwrites its tensors.

    def __call__(self) -> T:
        if not self.is_capturable:
            return self.function()
        if self.stream is None:
            return self._warm_up()
        if self.graph is None:
            self.graph = self._capture_graph()
        if self.graph is None:
            self.is_capturable = False
            return self.function()
        self.graph.replay()
        return self.result

    def _warm_up(self) -> T:
        """Run eagerly on the capture stream, which also compiles kernels."""
        self.stream = torch.cuda.Stream()
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
            result = self.function()
        torch.cuda.synchronize()
        return result

    @disable_gc  # The destructor of another graph would invalidate the capture.
    def _capture_graph(self) -> torch.cuda.CUDAGraph | None:
        """Return the function's graph, or None if it cannot be captured."""
        graph = torch.cuda.CUDAGraph()
        previous_mode = torch.cuda.get_sync_debug_mode()
        try:
            with torch.cuda.graph(graph, stream=self.stream), warnings.catch_warnings():
                # A synchronizing operation then raises before it invalidates the capture.
                warnings.simplefilter("ignore")
                torch.cuda.set_sync_debug_mode("error")
                try:
                    self.result = self.function()
                finally:
                    torch.cuda.set_sync_debug_mode(previous_mode)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:  # Nothing has run. An unrelated error recurs in the eager call.
            return None
        return graph
