"""REINFORCE for policies with a fused rollout."""

from collections.abc import Callable, Sequence
from itertools import batched
from typing import Any

import numpy as np
import torch

from agents.envs import PROBLEM_OPTIONS
from agents.reinforce.baselines import standardize_advantages
from agents.reinforce.batch import InstanceBatch
from agents.reinforce.config import ReinforceConfig
from agents.reinforce.credit import compute_local_rewards
from agents.reinforce.learner import ReinforceLearner
from agents.reinforce.policy import FusedPolicy, Rollout, compute_rewards
from agents.training.devices import enable_mixed_precision
from eua_gym.core.instance import Instance
from eua_gym.core.objectives import Objective

type TaskGenerator = Callable[[np.random.Generator], tuple[Instance, Objective]]
VALIDATION_BATCH_USERS = 16_000


class _Episodes:
    """Implements SampledEpisodes."""

    def __init__(
        self, model: FusedPolicy, batch: InstanceBatch, encoding: Any, rollouts: Sequence[Rollout]
    ) -> None:
        self.model, self.batch, self.encoding, self.rollouts = model, batch, encoding, rollouts
        self.rewards = compute_rewards(batch.views, rollouts)

    def compute_greedy_rewards(self) -> np.ndarray:
        return compute_rewards(self.batch.views, self.model.run_rollouts(self.batch, self.encoding))

    def compute_local_rewards(self) -> list[np.ndarray]:
        return [
            compute_local_rewards(
                view.objective,  # type: ignore[arg-type]
                view.instance,
                view.order,
                view.to_allocations(rollout.actions),
                rewards,
            )
            for view, rollout, rewards in zip(
                self.batch.views, self.rollouts, self.rewards, strict=True
            )
        ]


def create_env_tasks(config: ReinforceConfig) -> TaskGenerator:
    """Return a generator of the instances and the objective of config's env."""
    if unsupported := config.env_options.keys() - PROBLEM_OPTIONS:
        raise ValueError(
            f"{config.kind} has its own observation, so {unsupported.pop()} has no effect on it"
        )
    simulator = config.make_simulator()
    if simulator.problem_type is not Instance:
        raise ValueError(
            f"{config.kind} requires a static env, got {config.env}; train mlp instead"
        )
    return lambda rng: (simulator.scenario.sample(rng), simulator.objective)


class FusedLearner(ReinforceLearner):
    """Trains on `tasks` if given, else on the config's env. It validates on both.

    An instance with fewer than min_user_count users is weighted as if it had that many.
    """

    def __init__(
        self,
        config: ReinforceConfig,
        model: FusedPolicy,
        device: torch.device,
        tasks: TaskGenerator | None = None,
        min_user_count: int = 1,
    ) -> None:
        super().__init__(config, model, device)
        env_tasks = create_env_tasks(config)
        self.tasks, self.min_user_count = tasks or env_tasks, min_user_count
        self.validation_batches = {"scenario": self._prepare_validation_batches(env_tasks)}
        if tasks:
            self.validation_batches["problems"] = self._prepare_validation_batches(tasks)

    def _prepare_validation_batches(self, tasks: TaskGenerator) -> list[InstanceBatch]:
        sampled = list(map(tasks, self.make_validation_rngs()))
        size = max(VALIDATION_BATCH_USERS * len(sampled) // sum(t[0].n_users for t in sampled), 1)
        groups = batched(sampled, size, strict=False)
        return [self.model.prepare_batch(*zip(*group, strict=True)) for group in groups]

    def step(self, index: int) -> dict[str, Any]:
        metrics = self.compute_gradients(index)
        norm, rate = self.update_parameters(index, index), self.config.compute_learning_rate(index)
        return metrics | {"gradient_norm": norm, "learning_rate": rate}

    def compute_gradients(self, index: int) -> dict[str, Any]:
        """Set the policy gradient (Eq. 27) on this process's share of the batch. Return metrics."""
        config, model, rngs = self.config, self.model.train(), self.make_training_rngs(index)
        instances, objectives = zip(*map(self.tasks, rngs), strict=True)
        uniform_samples = [
            rng.random((config.samples, instance.n_users + instance.n_servers))
            for rng, instance in zip(rngs, instances, strict=True)
        ]
        batch = model.prepare_batch(instances, objectives)
        with enable_mixed_precision(self.device, config.mixed_precision):
            encoding = model.encode_batch(batch)
        rollouts = model.run_rollouts(batch, encoding, uniform_samples, record=True)
        episodes = _Episodes(model, batch, encoding, rollouts)
        advantages = self.baseline.compute_advantages(episodes)
        user_shares = [1 / max(instance.n_users, self.min_user_count) for instance in instances]
        if config.standardize:
            pairs = zip(advantages, user_shares, strict=True)
            advantages = [standardize_advantages(values) * share for values, share in pairs]

        def flatten(arrays: Sequence[Any]) -> torch.Tensor:
            pairs = zip(arrays, uniform_samples, strict=True)
            flat = np.concatenate([np.broadcast_to(a, like.shape).ravel() for a, like in pairs])
            return model.to_tensor(flat.astype(np.float32))

        tables = model.compute_log_probabilities(batch, encoding, rollouts)
        log_probs = torch.cat([table.ravel() for table in tables])
        negative_log_probs = -log_probs.detach() * flatten(user_shares)
        bonus = config.compute_entropy_weight(index) * negative_log_probs
        n_episodes = len(instances) * config.samples
        loss = -((flatten(advantages) + bonus) * log_probs).sum() / n_episodes
        loss = loss + model.compute_auxiliary_loss(batch, encoding, rollouts)
        self.clear_gradients()
        loss.backward()
        entropy = negative_log_probs.sum() / n_episodes
        return {"reward": episodes.rewards.mean(), "entropy": entropy, "loss": loss.detach()}

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        model, means = self.model.eval(), {}
        for name, batches in self.validation_batches.items():
            rewards = [
                compute_rewards(batch.views, model.run_rollouts(batch, model.encode_batch(batch)))
                for batch in batches
            ]
            means[name] = float(np.concatenate(rewards).mean())
        return {"reward": float(np.mean(list(means.values())))} | (means if len(means) > 1 else {})
