"""Array backends: where a simulator's arrays live, and how its kernels are launched."""

import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from edgegym.jit import specialize_kernel
from edgegym.threads import get_max_threads, run_in_threads, split_range
from edgegym.validation import validate_actions

THREADS_PER_BLOCK = 32


class Backend:
    """NumPy arrays, and kernels on CPU threads."""

    device: Any = None

    def allocate_zeros(self, shape: tuple[int, ...], dtype: Any) -> Any:
        return np.zeros(shape, dtype)

    def from_numpy(self, array: np.ndarray) -> Any:
        return array

    def to_numpy(self, array: Any) -> np.ndarray:
        return array

    def copy_array(self, array: Any) -> Any:
        return array.copy()

    def convert_actions(self, actions: Any, shape: tuple[int, ...], max_action: int) -> Any:
        """Return actions as an int64 array of this backend, or raise ValueError."""
        return self.from_numpy(validate_actions(actions, shape, max_action))

    def bind_kernel(
        self, kernel: Any, count: int, *arguments: Any, min_items_per_thread: int = 256
    ) -> Callable[[], Any]:
        """Return a function that runs kernel(first, end, *arguments) over range(count).

        The kernel must treat the items independently. On a GPU each item gets a thread.
        """
        compiled = specialize_kernel(kernel, 0, count, *arguments)
        parts = split_range(count, min(get_max_threads(), count // min_items_per_thread))
        jobs = [partial(compiled, part.start, part.stop, *arguments) for part in parts]
        return jobs[0] if len(jobs) == 1 else partial(run_in_threads, jobs)


class TorchBackend(Backend):
    """Torch tensors. On a CUDA device, kernels run on torch's current stream."""

    def __init__(self, device: Any) -> None:
        import torch

        self.device = torch.device(device)
        if self.device.type == "cuda" and not torch.cuda.is_available():
            raise ValueError(f"device is {device!r}, but torch sees no CUDA device")
        if self.device.type == "cuda" and not is_cuda_compiler_installed():
            raise ValueError(f'device={device!r} requires the extra: pip install ".[cuda]"')

    def allocate_zeros(self, shape: tuple[int, ...], dtype: Any) -> Any:
        import torch

        return torch.zeros(shape, dtype=getattr(torch, np.dtype(dtype).name), device=self.device)

    def from_numpy(self, array: np.ndarray) -> Any:
        import torch

        return torch.from_numpy(array).to(self.device)

    def to_numpy(self, array: Any) -> np.ndarray:
        return array.cpu().numpy()

    def copy_array(self, array: Any) -> Any:
        import torch

        return array.clone(memory_format=torch.contiguous_format)

    def convert_actions(self, actions: Any, shape: tuple[int, ...], max_action: int) -> Any:
        """A tensor's range is not checked, which would synchronize. Negatives become too large."""
        if not hasattr(actions, "data_ptr"):
            return super().convert_actions(actions, shape, max_action)
        if actions.shape != shape or actions.is_floating_point():
            raise ValueError(
                f"actions must be integers of shape {shape}, got {actions.dtype} of shape "
                f"{tuple(actions.shape)}"
            )
        return actions.long().masked_fill(actions < 0, max_action + 1)

    def bind_kernel(
        self, kernel: Any, count: int, *arguments: Any, min_items_per_thread: int = 256
    ) -> Callable[[], Any]:
        import torch

        if self.device.type == "meta":  # Meta tensors have shapes and no data.
            return lambda: None
        if self.device.type == "cpu":
            arrays = _map_tensors(self.to_numpy, arguments)
            return super().bind_kernel(
                kernel, count, *arrays, min_items_per_thread=min_items_per_thread
            )

        from edgegym.cuda import compile_kernel, cuda

        compiled, block_count = compile_kernel(kernel), -(-count // THREADS_PER_BLOCK)
        views = _map_tensors(partial(cuda.as_cuda_array, sync=False), arguments)  # type: ignore[attr-defined]

        def launch() -> None:
            with torch.cuda.device(self.device):
                stream = torch.cuda.current_stream().cuda_stream
                compiled[block_count, THREADS_PER_BLOCK, stream](0, count, *views)

        return launch


def _map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply function to each tensor in nested tuples and NamedTuples."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(_map_tensors(function, item) for item in value)
    return function(value) if hasattr(value, "data_ptr") else value


def is_cuda_compiler_installed() -> bool:
    return importlib.util.find_spec("numba_cuda_mlir") is not None


def create_backend(device: Any) -> Backend:
    """Return the NumPy backend for None, else the torch backend on that device."""
    return Backend() if device is None else TorchBackend(device)
