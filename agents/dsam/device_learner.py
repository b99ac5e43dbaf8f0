"""A DSAM training step that stays on the GPU and replays as CUDA graphs.

It overrides FusedLearner's gradient for the paper's users and reward. The shape letters are those
of triton_rollout.
"""

import importlib.util
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from agents.dsam.config import DSAMLearnerConfig
from agents.dsam.device_sampler import DeviceBatch, DeviceSampler
from agents.dsam.inputs import ACTIVE_FEATURE, N_RESOURCES, RESIDUAL_FEATURES, scale_features
from agents.dsam.model import DSAM
from agents.reinforce.fused_learner import FusedLearner
from agents.training import distributed
from agents.training.devices import GraphedFunction, enable_mixed_precision
from edgegym.validation import reject_options
from eua_gym import UniformUserGenerator, UtilizationObjective
from eua_gym.core.instance import CAPACITY_OFFSET, RADIUS_COLUMN
from eua_gym.static.dense_credit import compute_excess_loads, sum_neighborhoods

if TYPE_CHECKING:  # Triton is optional, so DeviceLearner imports this module when it is created.
    from agents.dsam.triton_rollout import DeviceRollout

MAX_USERS = 2048
MAX_SERVERS = 256
MAX_WIDTH = 256
MAX_SINGLE_WARP_WIDTH = 128
MAX_EXTENT = 1e3  # In mean radii. Beyond it, float32 coordinates are too coarse.
REFRESH_INTERVAL = 40  # A refresh of SOAP's bases synchronizes, and costs several steps.
EARLY_REFRESHES = (5, 15)  # Further update counts at which the bases are refreshed.
MIN_ACTIVE_CAPACITY = 1e-30  # Avoids 0 / 0 in an episode without an active server.
MIN_EXPONENTIAL_SAMPLE = 1e-20  # Keeps the Gumbel noise finite.


def is_supported(config: DSAMLearnerConfig) -> bool:
    """Return whether the device step covers config's generator, objective and sizes."""
    simulator = config.make_simulator()
    generator = simulator.scenario.generator
    if type(generator) is not UniformUserGenerator or not importlib.util.find_spec("triton"):
        return False
    servers = generator.servers
    capacities = servers[:, CAPACITY_OFFSET:]
    extent = np.ptp(servers[:, :2], axis=0).max()
    return bool(
        type(simulator.objective) is UtilizationObjective
        and generator.is_down is None  # DeviceSampler derives coverage from the radii alone.
        and capacities.shape[1] == N_RESOURCES
        and capacities.any(axis=0).all()
        and extent <= MAX_EXTENT * servers[:, RADIUS_COLUMN].mean()
        and len(generator.levels) <= MAX_USERS
        and len(servers) <= MAX_SERVERS
        and config.model.width <= MAX_WIDTH
        and not config.standardize
    )


class DeviceEpisodes:
    """Implements SampledEpisodes for a DeviceRollout, with the paper's R. capacities is (R, M)."""

    def __init__(
        self,
        batch: DeviceBatch,
        rollout: DeviceRollout,
        capacities: Tensor,
        utilization_weight: float,
    ) -> None:
        self.batch = batch
        self.capacities = capacities
        self.utilization_weight = utilization_weight
        self.actions = rollout.actions
        self.is_served = (rollout.actions >= 0).float()
        # Both are (B, n_episodes, R, M).
        self.load = capacities - rollout.final_features[:, :, RESIDUAL_FEATURES]
        self.active_capacities = capacities * rollout.final_features[:, :, ACTIVE_FEATURE:]

        total_capacity = self.active_capacities.sum(3).clamp(min=MIN_ACTIVE_CAPACITY)
        utilization = (self.load.sum(3) / total_capacity).mean(2)
        allocated = self.is_served.mean(2)
        self.all_rewards = (1 - utilization_weight) * allocated + utilization_weight * utilization
        n_samples = rollout.glimpses.shape[1]
        self.rewards = self.all_rewards[:, :n_samples]

    def compute_greedy_rewards(self) -> Tensor:
        return self.all_rewards[:, -1:]

    def compute_local_rewards(self) -> Tensor:
        """Return the (B, S, T) credit."""
        weight = self.utilization_weight
        total_capacity = self.capacities.sum(1)[None]
        excess_loads = compute_excess_loads(self.load.mT, self.active_capacities.mT, total_capacity)
        n_users = self.actions.shape[2]
        user_values = (1 - weight) / n_users * self.is_served
        servers = self.actions.clamp(min=0).long()
        server_rewards = (weight / N_RESOURCES * excess_loads).scatter_add(2, servers, user_values)
        return sum_neighborhoods(server_rewards, self.rewards, self.batch.covered.float())


class DeviceLearner(FusedLearner):
    """Samples instances, rolls out and differentiates on the device, without synchronizing."""

    config: DSAMLearnerConfig
    model: DSAM

    def __init__(self, config: DSAMLearnerConfig, model: DSAM, device: torch.device) -> None:
        from agents.dsam import triton_rollout

        reject_options(
            "with DSAM's device step, which samples on the GPU", problem_pool=config.problem_pool
        )
        super().__init__(config, model, device)
        simulator = config.make_simulator()
        assert isinstance(simulator.scenario.generator, UniformUserGenerator)
        assert isinstance(simulator.objective, UtilizationObjective)
        self.sampler = DeviceSampler(simulator.scenario.generator, device)
        self.utilization_weight = simulator.objective.utilization_weight
        user_units, server_units = model.config.get_units()
        self.user_units = torch.tensor(user_units, dtype=torch.float32, device=device)
        self.server_units = torch.tensor(server_units, dtype=torch.float32, device=device)
        self.entropy_weight = torch.zeros((), device=device)
        self.has_overflow = torch.zeros((), dtype=torch.bool, device=device)
        self.num_warps = 1 if model.config.width <= MAX_SINGLE_WARP_WIDTH else 2

        self.run_device_rollouts = triton_rollout.run_device_rollouts
        self.compute_queries: Callable[[Tensor], Tensor] = model.compute_queries
        self.compute_log_probabilities: Callable[..., Tensor] = (
            triton_rollout.compute_log_probabilities
        )
        if config.compile and device.type == "cuda":
            self.compute_queries = torch.compile(self.compute_queries, dynamic=False)
            self.compute_log_probabilities = torch.compile(
                self.compute_log_probabilities, dynamic=False
            )
        # The moving average's all-reduce cannot be captured.
        is_capturable = config.baseline != "ema" or distributed.get_world_size() == 1
        self.run_step = GraphedFunction(self._sample_gradients, device if is_capturable else None)

    def is_refresh_due(self, update_count: int) -> bool:
        return update_count % REFRESH_INTERVAL == 0 or update_count in EARLY_REFRESHES

    def compute_gradients(self, index: int) -> dict[str, Any]:
        self.model.train()
        self.entropy_weight.fill_(self.config.compute_entropy_weight(index))
        reward, entropy, loss = self.run_step().clone()
        return {"reward": reward, "entropy": entropy, "loss": loss}

    def _sample_gradients(self) -> Tensor:
        batch_size = len(self.local_indices)
        batch = self.sampler.sample_batch(batch_size)
        shape = (batch_size, self.config.samples, self.sampler.pair_capacity)
        exponential_samples = torch.empty(shape, device=self.device).exponential_()
        gumbel_noise = -exponential_samples.clamp_(min=MIN_EXPONENTIAL_SAMPLE).log_()
        precision = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("high")
        try:
            metrics, _ = self.compute_batch_gradients(batch, gumbel_noise)
        finally:
            torch.set_float32_matmul_precision(precision)
        return metrics

    def compute_batch_gradients(
        self, batch: DeviceBatch, gumbel_noise: Tensor
    ) -> tuple[Tensor, DeviceRollout]:
        """Set the gradients on batch, sampling with gumbel_noise (B, S, P).

        Return the (3,) reward, entropy and loss, and the rollout.
        """
        config = self.config
        features = self.sampler.features
        self.has_overflow |= batch.has_overflow
        with enable_mixed_precision(self.device, config.mixed_precision):
            queries = self.compute_queries(scale_features(batch.users, self.user_units))
        weights = torch.vstack(self.model.decoder.fold_weights())
        rollout = self.run_device_rollouts(
            batch=batch,
            features=features,
            units=self.server_units,
            weights=weights,
            queries=queries,
            gumbel_noise=gumbel_noise,
            check_capacity=config.model.mask == "feasible",
            add_greedy=config.baseline == "scst",
            num_warps=self.num_warps,
        )
        capacities = features[RESIDUAL_FEATURES]
        episodes = DeviceEpisodes(batch, rollout, capacities, self.utilization_weight)
        advantages = self.baseline.compute_advantages(episodes)

        log_probs = self.compute_log_probabilities(queries, weights, batch.user_indices, rollout)
        n_users = log_probs.shape[2]
        negative_log_probs = -log_probs.detach() / n_users
        entropy_bonus = self.entropy_weight * negative_log_probs
        loss = -((advantages + entropy_bonus) * log_probs).sum(2).mean()
        self.clear_gradients()
        loss.backward()
        entropy = negative_log_probs.sum(2).mean()
        return torch.stack([episodes.rewards.mean(), entropy, loss.detach()]), rollout

    def check_overflow(self) -> None:
        if self.has_overflow:
            raise OverflowError(
                f"an instance exceeded the device step's {self.sampler.pair_capacity} pairs "
                f"or {self.sampler.n_proposals} proposals; resume with --no-device-step"
            )

    def state_dict(self) -> dict[str, Tensor]:
        """Raise after an overflow, so that no checkpoint holds its updates."""
        self.check_overflow()
        return super().state_dict()
