"""REINFORCE for any torch module, through the generic rollout."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from agents.reinforce.credit import compute_local_rewards
from agents.reinforce.learner import ReinforceLearner
from agents.reinforce.rollout import RolloutWorker, call_module
from agents.training import distributed
from agents.training.devices import enable_mixed_precision, select_env_device
from edgegym.threads import map_in_threads

CHUNK_ROWS = {"cpu": 2048, "cuda": 2**19}  # Decisions per backward pass.
PPO_CLIP = 0.2


class ModuleLearner(ReinforceLearner):
    """Learns on a static env. It implements SampledEpisodes for its latest rollout.

    The module stays in evaluation mode: dropout or batch statistics would make the update's
    probabilities differ from the rollout's.
    """

    recorded_fields: tuple[str, ...] = ("step_index",)
    simulator_settings: dict[str, int] = {"skip_forced_steps": 1}

    def __init__(self, config: Any, model: nn.Module, simulator: Any, device: torch.device) -> None:
        super().__init__(config, model.eval(), device)
        self.prototype = simulator
        self.worker = self._create_worker(len(self.local_indices), config.samples)
        self.validation_worker = self._create_worker(config.validation_instances, 1)
        self.validation_problems = list(map(simulator.sample_problem, self.make_validation_rngs()))

    def _create_worker(self, problem_count: int, samples: int) -> RolloutWorker:
        env_device = select_env_device(self.device, self.config.device_step)
        simulator = self.prototype.replicate(
            problem_count * samples, env_device, samples, **self.simulator_settings
        )
        return RolloutWorker(self.model, simulator, self.device)

    @cached_property
    def greedy_worker(self) -> RolloutWorker:
        return self._create_worker(len(self.local_indices), 1)

    def _play_greedily(self, worker: RolloutWorker, problems: Sequence[Any]) -> np.ndarray:
        worker.run_episodes(problems)
        return worker.simulator.compute_returns()

    def compute_greedy_rewards(self) -> np.ndarray:
        return self._play_greedily(self.greedy_worker, self.worker.simulator.problems)[:, None]

    def compute_local_rewards(self) -> Any:
        simulator = self.worker.simulator
        actions = simulator.backend.to_numpy(simulator.state.allocation)
        actions = actions.reshape(*self.rewards.shape, -1)

        def compute_credit(index: int) -> np.ndarray:
            instance = simulator.problems[index]
            order = simulator.compute_order(instance)
            allocations = np.empty((self.config.samples, len(order)), np.int64)
            allocations[:, order] = actions[index, :, : len(order)]
            return compute_local_rewards(
                simulator.objective, instance, order, allocations, self.rewards[index]
            )

        return map_in_threads(compute_credit, len(actions))

    def gather_advantages(self, advantages: Any, decisions: dict[str, Tensor]) -> Tensor:
        """Return the (n_decisions,) entries of the local baseline's advantages."""
        table = np.zeros((*self.rewards.shape, max(a.shape[1] for a in advantages)), np.float32)
        for rows, values in zip(table, advantages, strict=True):
            rows[:, : values.shape[1]] = values
        tensor = torch.from_numpy(table).to(self.device).flatten(0, 1)
        return tensor[decisions["env_indices"], decisions["step_index"]]

    def collect_decisions(self, index: int) -> dict[str, Tensor]:
        """Play step index's episodes. Return their decisions, with normalized "advantages"."""
        config, rngs = self.config, self.make_training_rngs(index)
        problems = list(map(self.prototype.sample_problem, rngs))
        keys = np.concatenate([rng.integers(2**62, size=config.samples) for rng in rngs])
        decisions = self.worker.run_episodes(problems, keys, self.recorded_fields)
        self.rewards = self.worker.simulator.compute_returns().reshape(len(rngs), -1)
        table, env_indices = self.baseline.compute_advantages(self), decisions["env_indices"]
        if config.baseline == "local":
            advantages = self.gather_advantages(table, decisions)
        else:
            advantages = torch.from_numpy(table.ravel()).to(self.device, torch.float32)[env_indices]

        # The root mean square sets the unit of the entropy bonus, whatever the objective's scale.
        groups = env_indices // config.samples
        moments = torch.stack([advantages.square(), torch.ones_like(advantages)], dim=1).double()
        if config.standardize:
            moments = moments.new_zeros(len(rngs), 2).index_add_(0, groups, moments)[groups]
        else:
            moments = moments.sum(dim=0, keepdim=True)
            distributed.all_reduce_mean([moments])
        # The offset keeps rounding noise from being scaled up when all episodes are equal.
        offset = 1e-9 * abs(self.rewards).max() + 1e-30
        advantages = advantages / ((moments[:, 0] / moments[:, 1]).sqrt() + offset).float()
        bonus = -config.compute_entropy_weight(index) * decisions["log_probs"]
        return decisions | {"advantages": advantages + bonus}

    def compute_loss(self, batch: dict[str, Tensor]) -> Tensor:
        """Return the summed PPO loss. On its first minibatch its gradient is REINFORCE's."""
        observation = {key: batch[key] for key in self.prototype.observation_space}
        with enable_mixed_precision(self.device, self.config.mixed_precision):
            logits = call_module(self.model, observation)
        log_probs = logits.float().masked_fill(~batch["action_mask"], -torch.inf).log_softmax(dim=1)
        ratio = (log_probs.gather(1, batch["actions"][:, None])[:, 0] - batch["log_probs"]).exp()
        clipped, advantages = ratio.clamp(1 - PPO_CLIP, 1 + PPO_CLIP), batch["advantages"]
        return -torch.minimum(ratio * advantages, clipped * advantages).sum()

    def compute_gradients(self, decisions: dict[str, Tensor], rows: Tensor) -> Tensor:
        """Set the gradients of the mean loss over rows (n,) of decisions, and return that loss."""
        self.clear_gradients()
        count = torch.tensor(float(len(rows)))
        distributed.all_reduce_mean([count])
        names = (*self.prototype.observation_space, "actions", "log_probs", "advantages")
        total = torch.zeros((), device=self.device)
        for chunk in rows.split(CHUNK_ROWS[self.device.type]) if len(rows) else ():
            batch = {name: decisions[name].index_select(0, chunk) for name in names}
            loss = self.compute_loss(batch) / count.item()
            loss.backward()
            total += loss.detach()
        return total

    def step(self, index: int) -> dict[str, Any]:
        decisions, count = self.collect_decisions(index), self.config.minibatches
        rows = torch.randperm(len(decisions["actions"]), device=self.device)
        losses, norms = [], []
        for number, minibatch in enumerate(rows.tensor_split(count)):
            losses.append(self.compute_gradients(decisions, minibatch.sort()[0]))
            norms.append(self.update_parameters(index, index * count + number))
        return {
            "reward": self.rewards.mean(),
            "entropy": -decisions["log_probs"].sum() / max(len(rows), 1),
            "loss": torch.stack(losses).mean(),
            "gradient_norm": torch.stack(norms).mean(),
            "learning_rate": self.config.compute_learning_rate(index),
        }

    def validate(self) -> dict[str, float]:
        returns = self._play_greedily(self.validation_worker, self.validation_problems)
        return {"reward": float(returns.mean())}
