"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each matrix's gradient statistics."""

from typing import Any

import torch
from torch import Tensor

SIDES = ("left", "right")


class Soap(torch.optim.Optimizer):
    """Keeps a square matrix for each side of every weight, so it suits small networks.

    update_parameters can be captured in a CUDA graph. refresh_bases cannot.
    """

    REFRESH_INTERVAL = 10
    BETA1, BETA2 = 0.9, 0.99
    MAX_BASIS_SIZE = 1024  # A longer side is not rotated.

    def __init__(self, parameters: Any, lr: float | Tensor = 1e-3) -> None:
        super().__init__(parameters, {"lr": lr, "capturable": True})

    def step(self, closure: Any = None) -> Any:
        self.update_parameters()
        if int(next(iter(self.state.values()))["step"]) % self.REFRESH_INTERVAL == 1:
            self.refresh_bases()

    @torch.no_grad()
    def update_parameters(self) -> None:
        corrections = None
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                gradient = parameter.grad.reshape(len(parameter) if parameter.ndim else 1, -1)
                state = self.state[parameter] or self._initialize_state(parameter, gradient)
                step = state["step"].add_(1)
                corrections = corrections or (1 - self.BETA1**step, 1 - self.BETA2**step)
                direction = self._compute_direction(gradient, state, *corrections)
                parameter.sub_(direction.view_as(parameter).mul_(group["lr"]))

    def _initialize_state(self, parameter: Tensor, gradient: Tensor) -> dict[str, Tensor]:
        state = self.state[parameter]
        state["step"] = gradient.new_zeros(())
        state["mean"], state["square"] = torch.zeros_like(gradient), torch.zeros_like(gradient)
        for side, size in zip(SIDES, gradient.shape, strict=True):
            if 1 < size <= self.MAX_BASIS_SIZE:
                state[f"{side}_moments"] = gradient.new_zeros(size, size)
                state[f"{side}_basis"] = torch.eye(size).to(gradient)
        return state

    def _compute_direction(
        self, gradient: Tensor, state: dict[str, Tensor], correction1: Tensor, correction2: Tensor
    ) -> Tensor:
        left, right = state.get("left_basis"), state.get("right_basis")
        state["mean"].lerp_(gradient, 1 - self.BETA1)
        state["square"].lerp_(_rotate(gradient, left, right).square(), 1 - self.BETA2)
        scale = (state["square"] / correction2).sqrt_().add_(1e-8).mul_(correction1)
        direction = (_rotate(state["mean"], left, right) / scale).clamp_(-3, 3)
        factors = {"beta": self.BETA2, "alpha": 1 - self.BETA2}
        if left is not None:
            direction = left @ direction
            state["left_moments"].addmm_(gradient, gradient.T, **factors)
        if right is not None:
            direction = direction @ right.T
            state["right_moments"].addmm_(gradient.T, gradient, **factors)
        return direction

    @torch.no_grad()
    def refresh_bases(self) -> None:
        """Recompute the eigenbases in place, on the CPU, which is faster for small matrices."""
        entries = [
            (state, side)
            for state in self.state.values()
            for side in SIDES
            if f"{side}_basis" in state
        ]
        moments = [state[f"{side}_moments"].cpu().double() for state, side in entries]
        for (state, side), matrix in zip(entries, moments, strict=True):
            basis, square = state[f"{side}_basis"], state["square"]
            # A diverged run is reported by the training loop, not by eigh.
            new_basis = torch.linalg.eigh(matrix.nan_to_num(0, 0, 0))[1].to(basis)
            overlap = (new_basis.T @ basis).square()  # Transforms the variances to the new basis.
            square.copy_(overlap @ square if side == "left" else square @ overlap.T)
            basis.copy_(new_basis)


def _rotate(matrix: Tensor, left: Tensor | None, right: Tensor | None) -> Tensor:
    matrix = matrix if left is None else left.T @ matrix
    return matrix if right is None else matrix @ right
