"""What every REINFORCE learner has: an optimizer, a baseline, and seeded batches."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from agents.reinforce.baselines import Baseline
from agents.reinforce.config import ReinforceConfig
from agents.seeds import Stream, make_rng
from agents.training import distributed
from agents.training.checkpoints import Tensors
from agents.training.devices import GraphedFunction
from agents.training.soap import Soap
from edgegym.pools import sample_pool
from edgegym.progress import enable_progress


class ReinforceLearner[Config: ReinforceConfig, Model: nn.Module]:
    """Subclasses implement step and validate. config must have its defaults resolved."""

    def __init__(self, config: Config, model: Model, device: torch.device) -> None:
        self.config = config
        self.model = model.to(device)
        self.device = device
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        # A tensor, so that a CUDA graph reads its current value.
        self.learning_rate = torch.zeros((), device=device)
        self.optimizer: torch.optim.Optimizer
        if config.optimizer == "soap":
            self.optimizer = Soap(self.parameters, self.learning_rate)
        else:
            flags = {"fused": device.type != "meta", "capturable": device.type == "cuda"}
            self.optimizer = torch.optim.Adam(self.parameters, **flags)  # type: ignore[arg-type]
            self.optimizer.param_groups[0]["lr"] = self.learning_rate
        assert config.baseline is not None
        self.baseline = Baseline(config.baseline, config.ema_decay, device)
        self.local_indices = distributed.get_rank_shard("batch_size", config.batch_size)
        self.apply_gradients = GraphedFunction(
            self._apply_gradients, device if config.device_step else None
        )

    def make_training_rngs(self, index: int) -> list[np.random.Generator]:
        """Return a random generator for each of this process's instances in step index."""
        return [make_rng(Stream.TRAINING, self.config.seed, index, i) for i in self.local_indices]

    def create_pool[P](self, sample_problem: Callable[[np.random.Generator], P]) -> list[P]:
        """Return the problems of config.problem_pool. It is empty without that setting."""
        with enable_progress(self.config.progress):
            sample_indices = range(self.config.problem_pool or 0)
            return sample_pool(sample_problem, self.config.seed, sample_indices)

    def make_validation_rngs(self) -> list[np.random.Generator]:
        count = self.config.validation_instances
        assert count is not None
        return [make_rng(Stream.VALIDATION, 0, index) for index in range(count)]

    def clear_gradients(self) -> None:
        """On a GPU the tensors are kept, because CUDA graphs hold their addresses."""
        self.model.zero_grad(set_to_none=self.device.type == "cpu")

    def update_parameters(self, index: int, update_count: int) -> Tensor:
        """Apply the gradients in step index, after update_count updates. Return their norm."""
        distributed.average_gradients(self.model)
        self.learning_rate.fill_(self.config.compute_learning_rate(index))
        norm = self.apply_gradients().clone()
        if isinstance(self.optimizer, Soap) and self.is_refresh_due(update_count):
            self.optimizer.refresh_bases()
        return norm

    def is_refresh_due(self, update_count: int) -> bool:
        return update_count % Soap.REFRESH_INTERVAL == 0

    def _apply_gradients(self) -> Tensor:
        norm = nn.utils.clip_grad_norm_(self.parameters, self.config.max_gradient_norm)
        if isinstance(self.optimizer, Soap):
            self.optimizer.update_parameters()
        else:
            self.optimizer.step()
        return norm

    def state_dict(self) -> Tensors:
        return {"average_reward": self.baseline.average_reward}

    def load_state_dict(self, state: Tensors) -> None:
        self.baseline.average_reward.copy_(state["average_reward"])
