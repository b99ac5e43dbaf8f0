"""Device selection, random state, mixed precision and CUDA graphs."""

import os
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch

from edgegym.backends import is_cuda_compiler_installed


def select_device(name: str) -> torch.device:
    """Resolve "auto", "cpu", "cuda" or "cuda:N". Under torchrun, processes cycle over the GPUs."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    kind, _, number = name.partition(":")
    if kind != "cuda" or not (number or "0").isdigit():
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', got {name!r}")
    count = torch.cuda.device_count()
    if int(number or 0) >= count:
        raise ValueError(
            f"device is {name!r}, but torch {torch.__version__} sees {count} CUDA devices; "
            "use device 'cpu' or 'auto'"
        )
    return torch.device("cuda", int(number) if number else int(os.getenv("LOCAL_RANK", 0)) % count)


def select_env_device(device: torch.device, device_step: bool) -> torch.device | None:
    """Return the device of the envs for a model on device, or None for NumPy envs."""
    can_compile = device.type == "meta" or (device.type == "cuda" and is_cuda_compiler_installed())
    return device if device_step and can_compile else None


def fork_rng(device: torch.device | None = None) -> AbstractContextManager[Any]:
    """Restore the caller's random state on exit: the CPU's, and that of device."""
    return torch.random.fork_rng([device.index] if device and device.type == "cuda" else [])


def seed_torch(device: torch.device, seed: int) -> None:
    """Seed the CPU's generator and that of device. torch.manual_seed would seed every GPU."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


def enable_mixed_precision(device: torch.device, enabled: bool) -> AbstractContextManager[Any]:
    """Autocast to bfloat16, if enabled and the hardware supports it natively."""
    if device.type == "cuda":
        enabled = enabled and torch.cuda.get_device_capability(device)[0] >= 8
    else:
        enabled = enabled and torch.cpu.get_capabilities().get("avx512_bf16", False)
    device_type = "cuda" if device.type == "cuda" else "cpu"
    # Cached casts would be stale when a CUDA graph is replayed.
    return torch.autocast(device_type, torch.bfloat16, enabled, cache_enabled=False)


class GraphedFunction:
    """Calls a function of no arguments, on a GPU as a CUDA graph from the second call on.

    The function must read and write only tensors whose addresses stay fixed. If it synchronizes
    with the host, it cannot be captured, and always runs eagerly.
    """

    def __init__(self, function: Callable[[], Any], device: torch.device | None) -> None:
        self.function, self.is_capturable = function, device is not None and device.type == "cuda"
        self.graph: Any = None
        self.stream: Any = None
        self.result: Any = None

    def __call__(self) -> Any:
        if not self.is_capturable:
            return self.function()
        if self.stream is None:
            return self._warm_up()
        if self.graph is None and not self._capture():
            return self.function()
        self.graph.replay()
        return self.result

    def _warm_up(self) -> Any:
        """Run eagerly on the capture stream, which also compiles kernels."""
        self.stream = torch.cuda.Stream()
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            result = self.function()
        torch.cuda.synchronize()
        return result

    def _capture(self) -> bool:
        graph, mode = torch.cuda.CUDAGraph(), torch.cuda.get_sync_debug_mode()
        try:
            with torch.cuda.graph(graph, stream=self.stream), warnings.catch_warnings():
                # A synchronizing operation then raises before it invalidates the capture.
                warnings.simplefilter("ignore")
                torch.cuda.set_sync_debug_mode("error")
                try:
                    self.result = self.function()
                finally:
                    torch.cuda.set_sync_debug_mode(mode)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:  # Nothing has run. An unrelated error recurs in the eager call.
            self.is_capturable = False
            return False
        self.graph = graph
        return True
