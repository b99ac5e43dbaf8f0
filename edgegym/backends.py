"""Array backends: where a simulator's arrays live, and how its kernels are launched."""

import importlib.util
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from edgegym.jit import Kernel, specialize_kernel
from edgegym.struct_pointers import StructPointer
from edgegym.structs import Array, Struct
from edgegym.threads import get_max_threads, run_in_threads, split_range
from edgegym.validation import validate_actions

if TYPE_CHECKING:
    import torch

THREADS_PER_BLOCK = 32
type Device = str | torch.device


class Backend:
    """NumPy arrays, and kernels on CPU threads."""

    device: torch.device | None = None

    def allocate_zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return np.zeros(shape, dtype)

    def from_numpy(self, array: np.ndarray) -> Array:
        return array

    def to_numpy(self, array: Array) -> np.ndarray:
        return array

    def copy_array(self, array: Array) -> Array:
        return array.copy()

    def expose_to_numpy(self, *arrays: Array) -> Sequence[Array]:
        """Return views that NumPy code, such as Gymnasium's vector wrappers, can compute with."""
        return arrays

    def convert_actions(self, actions: ArrayLike, shape: tuple[int, ...], max_action: int) -> Array:
        """Return actions as an int64 array of this backend, or raise ValueError."""
        return self.from_numpy(validate_actions(actions, shape, max_action))

    def bind_kernel(
        self, kernel: Kernel, count: int, *arguments: object, min_items_per_thread: int = 256
    ) -> Callable[[], object]:
        """Return a function that runs kernel(first, end, *arguments) over range(count).

        The kernel must treat the items independently. On a GPU each item gets a thread.
        """
        bound = [
            StructPointer(argument) if isinstance(argument, Struct) else argument
            for argument in arguments
        ]
        compiled = specialize_kernel(kernel, 0, count, *bound)
        parts = split_range(count, min(get_max_threads(), count // min_items_per_thread))
        jobs = [partial(compiled, part.start, part.stop, *bound) for part in parts]
        return jobs[0] if len(jobs) == 1 else partial(run_in_threads, jobs)


class TorchBackend(Backend):
    """Torch tensors. On a CUDA device, kernels run on torch's current stream."""

    device: torch.device

    def __init__(self, device: Device) -> None:
        import torch

        self.device = torch.device(device)
        if self.device.type == "cuda" and not torch.cuda.is_available():
            raise ValueError(f"device is {device!r}, but torch sees no CUDA device")
        if self.device.type == "cuda" and not is_cuda_compiler_installed():
            raise ValueError(f'device={device!r} requires the extra: pip install ".[cuda]"')

    def allocate_zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> torch.Tensor:
        import torch

        return torch.zeros(shape, dtype=getattr(torch, np.dtype(dtype).name), device=self.device)

    def from_numpy(self, array: np.ndarray) -> torch.Tensor:
        import torch

        return torch.from_numpy(array).to(self.device)

    def to_numpy(self, array: torch.Tensor) -> np.ndarray:
        return array.cpu().numpy()

    def copy_array(self, array: torch.Tensor) -> torch.Tensor:
        import torch

        return array.clone(memory_format=torch.contiguous_format)

    def expose_to_numpy(self, *arrays: torch.Tensor) -> Sequence[torch.Tensor]:
        from edgegym.numpy_tensors import NumPyCompatibleTensor

        return [array.as_subclass(NumPyCompatibleTensor) for array in arrays]

    def convert_actions(
        self, actions: ArrayLike, shape: tuple[int, ...], max_action: int
    ) -> torch.Tensor:
        """A tensor's range is not checked, which would synchronize. Negatives become too large."""
        import torch

        if not isinstance(actions, torch.Tensor):
            return super().convert_actions(actions, shape, max_action)
        if actions.shape != shape or actions.is_floating_point():
            raise ValueError(
                f"actions must be integers of shape {shape}, got {actions.dtype} of shape "
                f"{tuple(actions.shape)}"
            )
        return torch.threshold(actions.long(), threshold=-1, value=max_action + 1)

    def bind_kernel(
        self, kernel: Kernel, count: int, *arguments: object, min_items_per_thread: int = 256
    ) -> Callable[[], object]:
        if self.device.type == "meta":  # Meta tensors have shapes and no data.
            return lambda: None
        if self.device.type == "cpu":
            arrays = [_map_tensors(self.to_numpy, argument) for argument in arguments]
            return super().bind_kernel(
                kernel, count, *arrays, min_items_per_thread=min_items_per_thread
            )

        from edgegym.cuda import compile_kernel, cuda
        from edgegym.cuda_launch import PreparedLaunch

        compiled = compile_kernel(kernel)
        block_count = math.ceil(count / THREADS_PER_BLOCK)
        as_cuda_array = partial(cuda.as_cuda_array, sync=False)  # type: ignore[attr-defined]
        views = [_map_tensors(as_cuda_array, argument) for argument in arguments]

        def launch_on_stream(stream: int) -> None:
            compiled[block_count, THREADS_PER_BLOCK, stream](0, count, *views)

        return PreparedLaunch(launch_on_stream, self.device)


def _map_tensors(function: Callable[[torch.Tensor], object], value: object) -> object:
    """Apply function to a tensor, or to each tensor in nested NamedTuples."""
    import torch

    if isinstance(value, Struct):
        return type(value)(*(_map_tensors(function, item) for item in value))
    return function(value) if isinstance(value, torch.Tensor) else value


def is_cuda_compiler_installed() -> bool:
    return importlib.util.find_spec("numba_cuda_mlir") is not None


def create_backend(device: Device | None) -> Backend:
    """Return the NumPy backend for None, else the torch backend on that device."""
    return Backend() if device is None else TorchBackend(device)
