"""A DSAM training step that stays on the GPU and replays as CUDA graphs.

It overrides FusedLearner's gradient for the paper's users and reward. The shape letters are those
of triton_rollout.
"""

import importlib.util
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from agents.dsam.inputs import N_RESOURCES, scale_features
from agents.dsam.model import DSAM
from agents.reinforce.fused_learner import FusedLearner
from agents.training import distributed
from agents.training.devices import GraphedFunction, enable_mixed_precision
from eua_gym import UniformUserGenerator, UtilizationObjective

MAX_USERS, MAX_SERVERS, MAX_WIDTH = 2048, 256, 256
MAX_EXTENT = 1e3  # In mean radii. Beyond it, float32 coordinates are too coarse.
SAFETY_DEVIATIONS = 8  # The padding of the proposals and pairs, in standard deviations.
REFRESH_INTERVAL = 40  # A refresh of SOAP's bases synchronizes, and costs several steps.


def is_supported(config: Any) -> bool:
    """Return whether the device step covers a DSAMTraining's generator, objective and sizes."""
    simulator = config.make_simulator()
    generator = simulator.scenario.generator
    if type(generator) is not UniformUserGenerator or not importlib.util.find_spec("triton"):
        return False
    servers = generator.servers
    return bool(
        type(simulator.objective) is UtilizationObjective
        and servers.shape[1] == 3 + N_RESOURCES
        and servers[:, 3:].any(axis=0).all()
        and np.ptp(servers[:, :2], axis=0).max() <= MAX_EXTENT * servers[:, 2].mean()
        and len(generator.levels) <= MAX_USERS
        and len(servers) <= MAX_SERVERS
        and config.model.width <= MAX_WIDTH
        and not config.standardize
    )


class DeviceSampler:
    """Samples UniformUserGenerator's distribution in torch, with static shapes."""

    def __init__(self, generator: UniformUserGenerator, device: torch.device) -> None:
        n_users, center = len(generator.levels), generator.servers[:, :2].mean(axis=0)
        features = np.pad(generator.servers, ((0, 0), (0, 1)))
        features[:, :2] -= center
        self.cell_size = generator.grid.cell_size
        arrays = (features.T, generator.cells * self.cell_size - center)
        self.features, self.cell_corners, self.demands = (
            torch.tensor(array, dtype=torch.float32, device=device).contiguous()
            for array in (*arrays, generator.demand_levels[generator.levels])
        )
        probe = UniformUserGenerator(generator.servers, 20_000)(np.random.default_rng(0))
        counts = np.diff(probe.coverage.indptr)
        margin = SAFETY_DEVIATIONS * n_users**0.5
        self.pair_capacity = int(1.02 * counts.mean() * n_users + margin * counts.std()) + 16
        self.n_proposals = int((1.1 * n_users + margin + 32) / generator.acceptance_rate)

    def compute_coverage(self, points: Tensor) -> Tensor:
        """Return (..., M) bool from points (..., 2)."""
        x, y, radius = self.features[:3]
        return (points[..., :1] - x) ** 2 + (points[..., 1:] - y) ** 2 <= radius**2

    def sample_batch(self, batch_size: int) -> Any:
        """Return a DeviceBatch by rejection sampling."""
        from agents.dsam.triton_rollout import DeviceBatch

        n_users, device = len(self.demands), self.features.device
        shape = (batch_size, self.n_proposals)
        points = self.cell_corners[torch.randint(len(self.cell_corners), shape, device=device)]
        points = points + self.cell_size * torch.rand(*shape, 2, device=device)
        kept, n_accepted = _find_first_true(self.compute_coverage(points).any(-1), n_users)
        points = points.gather(1, kept[..., None].expand(-1, -1, 2))
        covered = self.compute_coverage(points)
        pairs, n_pairs = _find_first_true(covered.flatten(1), self.pair_capacity)
        indptr = functional.pad(covered.sum(-1).cumsum(1), (1, 0)).clamp(max=self.pair_capacity)
        users = torch.cat([points, self.demands.expand(batch_size, -1, -1)], dim=2)
        has_overflow = ((n_accepted < n_users) | (n_pairs > self.pair_capacity)).any()
        n_servers = covered.shape[2]
        server_indices, user_indices = (pairs % n_servers).int(), pairs // n_servers
        return DeviceBatch(users, indptr.int(), server_indices, user_indices, covered, has_overflow)


def _find_first_true(flags: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the (B, count) first true columns of flags (B, n), padded, and their (B,) totals."""
    cumulative = flags.cumsum(1, dtype=torch.int32)
    ranks = torch.arange(1, count + 1, device=flags.device, dtype=torch.int32)
    columns = torch.searchsorted(cumulative, ranks.expand(len(flags), -1).contiguous())
    return columns.clamp(max=flags.shape[1] - 1), cumulative[:, -1]


class DeviceEpisodes:
    """Implements SampledEpisodes for a DeviceRollout, with the paper's R at `weight`."""

    def __init__(self, batch: Any, rollout: Any, capacities: Tensor, weight: float) -> None:
        self.batch, self.capacities, self.weight = batch, capacities, weight
        self.is_served, final = (rollout.actions >= 0).float(), rollout.final_features
        self.actions, self.load = rollout.actions, capacities - final[:, :, 3:7]
        self.active_capacities = capacities * final[:, :, 7:]
        ratios = self.load.sum(3) / self.active_capacities.sum(3).clamp(min=1e-30)
        self.all_rewards = (1 - weight) * self.is_served.mean(2) + weight * ratios.mean(2)
        self.rewards = self.all_rewards[:, : rollout.glimpses.shape[1]]

    def compute_greedy_rewards(self) -> Tensor:
        return self.all_rewards[:, -1:]

    def compute_local_rewards(self) -> Tensor:
        """Return (B, S, T): credit.compute_local_rewards, with dense neighborhoods."""
        served, active = (
            x.sum(3, keepdim=True).mean(1, keepdim=True)
            for x in (self.load, self.active_capacities)
        )
        active = torch.where(active > 0, active, self.capacities.sum(1, keepdim=True))
        excess = (self.load - served / active * self.active_capacities) / active
        values = (1 - self.weight) / self.actions.shape[2] * self.is_served
        servers = self.actions.clamp(min=0).long()
        server_rewards = (self.weight * excess.mean(2)).scatter_add(2, servers, values)
        covered = self.batch.covered.float()
        is_near = (covered @ (covered.mT @ covered) > 0).float()
        residual = self.rewards - server_rewards.sum(2)
        return server_rewards @ is_near.mT + residual[..., None]


class DeviceLearner(FusedLearner):
    """Samples instances, rolls out and differentiates on the device, without synchronizing."""

    def __init__(self, config: Any, model: DSAM, device: torch.device) -> None:
        from agents.dsam import triton_rollout

        super().__init__(config, model, device)
        simulator = config.make_simulator()
        self.sampler = DeviceSampler(simulator.scenario.generator, device)
        self.weight = simulator.objective.utilization_weight
        self.user_units, self.server_units = (
            torch.tensor(units, dtype=torch.float32, device=device)
            for units in model.config.get_units()
        )
        self.entropy_weight = torch.zeros((), device=device)
        self.has_overflow = torch.zeros((), dtype=torch.bool, device=device)
        self.run_device_rollouts = triton_rollout.run_device_rollouts
        self.num_warps = 1 if model.config.width <= 128 else 2
        functions: Any = (model.compute_queries, triton_rollout.compute_log_probabilities)
        if config.compile and device.type == "cuda":
            functions = [torch.compile(function, dynamic=False) for function in functions]
        self.compute_queries, self.compute_log_probabilities = functions
        # The moving average's all-reduce cannot be captured.
        is_capturable = config.baseline != "ema" or distributed.get_world_size() == 1
        self.run_step = GraphedFunction(self._sample_gradients, device if is_capturable else None)

    def is_refresh_due(self, update_count: int) -> bool:
        return update_count % REFRESH_INTERVAL == 0 or update_count in (5, 15)

    def compute_gradients(self, index: int) -> dict[str, Any]:
        self.model.train()
        self.entropy_weight.fill_(self.config.compute_entropy_weight(index))
        return dict(zip(("reward", "entropy", "loss"), self.run_step().clone(), strict=True))

    def _sample_gradients(self) -> Tensor:
        batch = self.sampler.sample_batch(len(self.local_indices))
        shape = (len(self.local_indices), self.config.samples, self.sampler.pair_capacity)
        noise = -torch.empty(shape, device=self.device).exponential_().clamp_(min=1e-20).log_()
        precision = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("high")
        try:
            return self.compute_batch_gradients(batch, noise)[0]
        finally:
            torch.set_float32_matmul_precision(precision)

    def compute_batch_gradients(self, batch: Any, gumbel_noise: Tensor) -> tuple[Tensor, Any]:
        """Set the gradients on a DeviceBatch. Return (reward, entropy, loss) and the rollout."""
        config, features = self.config, self.sampler.features
        self.has_overflow |= batch.has_overflow
        with enable_mixed_precision(self.device, config.mixed_precision):
            queries = self.compute_queries(scale_features(batch.users, self.user_units))
        weights = torch.vstack(self.model.decoder.fold_weights())
        flags = (config.model.mask == "feasible", config.baseline == "scst", self.num_warps)
        rollout = self.run_device_rollouts(
            batch, features, self.server_units, weights, queries, gumbel_noise, *flags
        )
        episodes = DeviceEpisodes(batch, rollout, features[3:7], self.weight)
        advantages = self.baseline.compute_advantages(episodes)
        log_probs = self.compute_log_probabilities(queries, weights, batch.user_indices, rollout)
        negative_log_probs = -log_probs.detach() / log_probs.shape[2]
        loss = -((advantages + self.entropy_weight * negative_log_probs) * log_probs).sum(2).mean()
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
