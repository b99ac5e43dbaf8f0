"""REINFORCE for policies with a fused rollout."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from itertools import batched
from typing import SupportsFloat

import numpy as np
import torch
from torch import Tensor

from agents.reinforce.baselines import standardize_advantages
from agents.reinforce.batch import InstanceBatch
from agents.reinforce.config import ReinforceConfig
from agents.reinforce.learner import ReinforceLearner
from agents.reinforce.policy import FusedPolicy, Rollout, compute_rewards
from agents.training.devices import enable_mixed_precision
from eua_gym.core.instance import Instance
from eua_gym.core.objectives import Objective
from eua_gym.static.credit import compute_local_rewards
from eua_gym.static.simulator import StaticSimulator

type TaskGenerator = Callable[[np.random.Generator], tuple[Instance, Objective]]
VALIDATION_BATCH_USERS = 16_000


class _Episodes[BatchT: InstanceBatch, EncodingT]:
    """Implements SampledEpisodes."""

    def __init__(
        self,
        model: FusedPolicy[BatchT, EncodingT],
        batch: BatchT,
        encoding: EncodingT,
        rollouts: Sequence[Rollout],
    ) -> None:
        self.model = model
        self.batch = batch
        self.encoding = encoding
        self.rollouts = rollouts
        self.rewards = compute_rewards(batch.views, rollouts)

    def compute_greedy_rewards(self) -> np.ndarray:
        greedy_rollouts = self.model.run_rollouts(self.batch, self.encoding)
        return compute_rewards(self.batch.views, greedy_rollouts)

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


def make_static_simulator(config: ReinforceConfig) -> StaticSimulator:
    """Return the simulator of config's env, or raise if a fused policy cannot follow it."""
    simulator = config.make_simulator()
    if not isinstance(simulator, StaticSimulator):
        raise ValueError(
            f"{config.kind} requires a static env, got {config.env}; train mlp instead"
        )
    # The observation options that an id was registered with are for other agents.
    problem_options = {field.name for field in fields(simulator.scenario.config)}
    options = config.env_options.keys() - problem_options
    if options:
        raise ValueError(
            f"{config.kind} has its own observation, so {min(options)} has no effect on it"
        )
    return simulator


def create_env_tasks(config: ReinforceConfig) -> TaskGenerator:
    """Return a generator of the instances and the objective of config's env."""
    simulator = make_static_simulator(config)
    return lambda rng: (simulator.scenario.sample(rng), simulator.objective)


class FusedLearner(ReinforceLearner[ReinforceConfig, FusedPolicy]):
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
        self.tasks = tasks or env_tasks
        if pool := self.create_pool(self.tasks):
            self.tasks = lambda rng: pool[rng.integers(len(pool))]
        self.min_user_count = min_user_count
        self.validation_batches = {"scenario": self._prepare_validation_batches(env_tasks)}
        if tasks:
            self.validation_batches["problems"] = self._prepare_validation_batches(tasks)

    def _prepare_validation_batches(self, tasks: TaskGenerator) -> list[InstanceBatch]:
        sampled_tasks = [tasks(rng) for rng in self.make_validation_rngs()]
        user_count = sum(instance.n_users for instance, _ in sampled_tasks)
        batch_size = max(VALIDATION_BATCH_USERS * len(sampled_tasks) // user_count, 1)
        batches = []
        for group in batched(sampled_tasks, batch_size, strict=False):
            instances, objectives = zip(*group, strict=True)
            batches.append(self.model.prepare_batch(instances, objectives))
        return batches

    def step(self, index: int) -> dict[str, SupportsFloat]:
        metrics = self.compute_gradients(index)
        metrics["gradient_norm"] = self.update_parameters(index, update_count=index)
        metrics["learning_rate"] = self.config.compute_learning_rate(index)
        return metrics

    def compute_gradients(self, index: int) -> dict[str, SupportsFloat]:
        """Set the policy gradient (Eq. 27) on this process's share of the batch. Return metrics."""
        config = self.config
        model = self.model.train()
        rngs = self.make_training_rngs(index)
        instances, objectives = zip(*map(self.tasks, rngs), strict=True)
        shapes = [(config.samples, instance.n_users + instance.n_servers) for instance in instances]
        uniform_samples = [rng.random(shape) for rng, shape in zip(rngs, shapes, strict=True)]

        batch = model.prepare_batch(instances, objectives)
        with enable_mixed_precision(self.device, config.mixed_precision):
            encoding = model.encode_batch(batch)
        rollouts = model.run_rollouts(batch, encoding, uniform_samples, record=True)
        episodes = _Episodes(model, batch, encoding, rollouts)

        instance_weights = [
            1 / max(instance.n_users, self.min_user_count) for instance in instances
        ]
        advantages = list(self.baseline.compute_advantages(episodes))
        if config.standardize:
            advantages = [
                standardize_advantages(values) * share
                for values, share in zip(advantages, instance_weights, strict=True)
            ]

        tables = model.compute_log_probabilities(batch, encoding, rollouts)
        log_probs = torch.cat([table.ravel() for table in tables])
        entropy_terms = -log_probs.detach() * self._flatten_values(instance_weights, shapes)
        entropy_bonus = config.compute_entropy_weight(index) * entropy_terms
        coefficients = self._flatten_values(advantages, shapes) + entropy_bonus
        n_episodes = len(instances) * config.samples
        policy_loss = -(coefficients * log_probs).sum() / n_episodes
        loss = policy_loss + model.compute_auxiliary_loss(batch, encoding, rollouts)
        self.clear_gradients()
        loss.backward()
        return {
            "reward": episodes.rewards.mean(),
            "entropy": entropy_terms.sum() / n_episodes,
            "loss": loss.detach(),
        }

    def _flatten_values(
        self, values: Sequence[np.ndarray | float], shapes: Sequence[tuple[int, int]]
    ) -> Tensor:
        """Broadcast each instance's values to its shape, and concatenate all into one vector."""
        vectors = [
            np.broadcast_to(value, shape).ravel()
            for value, shape in zip(values, shapes, strict=True)
        ]
        return self.model.to_tensor(np.concatenate(vectors).astype(np.float32))

    @torch.no_grad()
    def validate(self) -> dict[str, float]:
        model = self.model.eval()
        mean_rewards = {}
        for name, batches in self.validation_batches.items():
            rewards = []
            for batch in batches:
                rollouts = model.run_rollouts(batch, model.encode_batch(batch))
                rewards.append(compute_rewards(batch.views, rollouts))
            mean_rewards[name] = float(np.concatenate(rewards).mean())
        metrics = {"reward": float(np.mean(list(mean_rewards.values())))}
        if len(mean_rewards) > 1:
            metrics |= mean_rewards
        return metrics
