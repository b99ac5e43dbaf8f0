"""A tensor that NumPy code can accumulate, for Gymnasium's vector wrappers. It requires torch."""

from typing import Any, SupportsIndex

import numpy as np
import torch


class NumPyCompatibleTensor(torch.Tensor):
    """Supports `array += tensor`, and gives arrays from NumPy's logical functions.

    A plain tensor raises in the first case, and gives tensors that np.sum rejects in the second.
    Every torch operation except indexing returns a plain tensor.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __getitem__(self, index: object) -> NumPyCompatibleTensor:
        return super().__getitem__(index).as_subclass(NumPyCompatibleTensor)  # type: ignore[index, return-value]

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **options: object
    ) -> np.ndarray | torch.Tensor:
        arrays = [
            value.numpy(force=True) if isinstance(value, torch.Tensor) else value
            for value in inputs
        ]
        result = getattr(ufunc, method)(*arrays, **options)
        if "out" in options or ufunc.__name__.startswith("logical_"):
            return result
        return torch.as_tensor(result, device=self.device)

    def __deepcopy__(self, memo: dict[int, object]) -> torch.Tensor:
        return self.clone()

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Pickle a plain tensor, which torch.load accepts."""
        return self.as_subclass(torch.Tensor).__reduce_ex__(protocol)
