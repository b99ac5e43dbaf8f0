"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each matrix's gradient statistics."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

SIDES = ("left", "right")


class Soap(torch.optim.Optimizer):
    """Keeps a square matrix for each side of every weight, so it suits small networks.

    update_parameters can be captured in a CUDA graph. refresh_bases cannot.
    """

    REFRESH_INTERVAL = 10
    BETA1 = 0.9  # The decay of the gradient's mean.
    BETA2 = 0.99  # The decay of its second moments.
    EPSILON = 1e-8
    MAX_UPDATE = 3  # Clips each entry of the rotated update, in learning rates.
    MAX_BASIS_SIZE = 1024  # A longer side is not rotated.

    def __init__(self, parameters: Iterable[Tensor], lr: float | Tensor = 1e-3) -> None:
        super().__init__(parameters, {"lr": lr, "capturable": True})

    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        """Update the parameters from their gradients. closure is ignored."""
        self.update_parameters()
        first_state = next(iter(self.state.values()))
        if int(first_state["step"]) % self.REFRESH_INTERVAL == 1:
            self.refresh_bases()

    @torch.no_grad()
    def update_parameters(self) -> None:
        bias_corrections = None  # Computed once, as all parameters have the same step count.
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                row_count = len(parameter) if parameter.ndim else 1
                gradient = parameter.grad.reshape(row_count, -1)
                state = self.state[parameter] or self._initialize_state(parameter, gradient)
                step = state["step"].add_(1)
                if bias_corrections is None:
                    bias_corrections = (1 - self.BETA1**step, 1 - self.BETA2**step)
                direction = self._compute_direction(gradient, state, *bias_corrections)
                parameter.sub_(direction.view_as(parameter).mul_(group["lr"]))

    def _initialize_state(self, parameter: Tensor, gradient: Tensor) -> dict[str, Tensor]:
        state = self.state[parameter]
        state["step"] = gradient.new_zeros(())
        state["mean"] = torch.zeros_like(gradient)
        state["square"] = torch.zeros_like(gradient)
        for side, size in zip(SIDES, gradient.shape, strict=True):
            if 1 < size <= self.MAX_BASIS_SIZE:
                state[f"{side}_moments"] = gradient.new_zeros(size, size)
                state[f"{side}_basis"] = torch.eye(size).to(gradient)
        return state

    def _compute_direction(
        self,
        gradient: Tensor,
        state: dict[str, Tensor],
        mean_correction: Tensor,
        square_correction: Tensor,
    ) -> Tensor:
        """Update the state with gradient (rows, columns), and return the update of that shape."""
        left = state.get("left_basis")
        right = state.get("right_basis")
        state["mean"].lerp_(gradient, 1 - self.BETA1)
        state["square"].lerp_(_rotate_matrix(gradient, left, right).square(), 1 - self.BETA2)
        deviation = (state["square"] / square_correction).sqrt_().add_(self.EPSILON)
        direction = _rotate_matrix(state["mean"], left, right) / deviation.mul_(mean_correction)
        direction.clamp_(-self.MAX_UPDATE, self.MAX_UPDATE)
        decay = self.BETA2
        if left is not None:
            direction = left @ direction
            state["left_moments"].addmm_(gradient, gradient.T, beta=decay, alpha=1 - decay)
        if right is not None:
            direction = direction @ right.T
            state["right_moments"].addmm_(gradient.T, gradient, beta=decay, alpha=1 - decay)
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
            basis = state[f"{side}_basis"]
            square = state["square"]
            # A diverged run is reported by the training loop, not by eigh.
            finite_matrix = matrix.nan_to_num(nan=0, posinf=0, neginf=0)
            new_basis = torch.linalg.eigh(finite_matrix).eigenvectors.to(basis)
            overlap = (new_basis.T @ basis).square()  # Transforms the variances to the new basis.
            square.copy_(overlap @ square if side == "left" else square @ overlap.T)
            basis.copy_(new_basis)


def _rotate_matrix(matrix: Tensor, left: Tensor | None, right: Tensor | None) -> Tensor:
    """Return left.T @ matrix @ right, where None is the identity."""
    matrix = matrix if left is None else left.T @ matrix
    return matrix if right is None else matrix @ right
