"""Samples the paper's instances on the device. The shape letters are those of triton_rollout."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from agents.dsam.inputs import RESIDUAL_OFFSET
from eua_gym import UniformUserGenerator

PROBE_USER_COUNT = 20_000  # The sample size that estimates the covering servers per user.
# A padded size is the expected size times a factor, plus a statistical margin and a constant.
SAFETY_DEVIATIONS = 8
PAIR_FACTOR = 1.02
EXTRA_PAIRS = 16
PROPOSAL_FACTOR = 1.1
EXTRA_PROPOSALS = 32


class DeviceBatch(NamedTuple):
    users: Tensor  # (B, T, 6) in ascending order of demand, relative to the servers' center
    indptr: Tensor  # (B, T + 1) int32, capped at P
    server_indices: Tensor  # (B, P) int32
    user_indices: Tensor  # (B, P)
    covered: Tensor  # (B, T, M) bool
    has_overflow: Tensor  # Whether a padded buffer was too small.


class DeviceSampler:
    """Samples UniformUserGenerator's distribution in torch, with static shapes."""

    def __init__(self, generator: UniformUserGenerator, device: torch.device) -> None:
        def to_tensor(array: np.ndarray) -> Tensor:
            return torch.tensor(array, dtype=torch.float32, device=device).contiguous()

        center = generator.servers[:, :2].mean(axis=0)
        features = np.pad(generator.servers, ((0, 0), (0, 1)))  # The active flag starts at 0.
        features[:, :2] -= center
        self.features = to_tensor(features.T)  # (8, M), unscaled
        self.cell_size = generator.grid.cell_size
        self.cell_corners = to_tensor(generator.cells * self.cell_size - center)
        self.demands = to_tensor(generator.demand_levels[generator.levels])

        probe = UniformUserGenerator(generator.servers, PROBE_USER_COUNT)(np.random.default_rng(0))
        pair_counts = np.diff(probe.coverage.indptr)
        n_users = len(generator.levels)
        margin = SAFETY_DEVIATIONS * n_users**0.5
        n_pairs = PAIR_FACTOR * pair_counts.mean() * n_users + margin * pair_counts.std()
        self.pair_capacity = int(n_pairs) + EXTRA_PAIRS
        n_accepted = PROPOSAL_FACTOR * n_users + margin + EXTRA_PROPOSALS
        self.n_proposals = int(n_accepted / generator.acceptance_rate)

    def compute_coverage(self, points: Tensor) -> Tensor:
        """Return (..., M) bool from points (..., 2)."""
        x, y, radius = self.features[:RESIDUAL_OFFSET]
        return (points[..., :1] - x) ** 2 + (points[..., 1:] - y) ** 2 <= radius**2

    def sample_batch(self, batch_size: int) -> DeviceBatch:
        """Sample batch_size instances by rejecting the proposals that no server covers."""
        n_users = len(self.demands)
        n_servers = self.features.shape[1]
        proposals = self._sample_proposals(batch_size)
        is_accepted = self.compute_coverage(proposals).any(-1)
        accepted_indices, n_accepted = _find_first_true(is_accepted, n_users)
        points = proposals.gather(1, accepted_indices[..., None].expand(-1, -1, 2))

        covered = self.compute_coverage(points)
        pairs, n_pairs = _find_first_true(covered.flatten(1), self.pair_capacity)
        indptr = functional.pad(covered.sum(-1).cumsum(1), (1, 0))
        return DeviceBatch(
            users=torch.cat([points, self.demands.expand(batch_size, -1, -1)], dim=2),
            indptr=indptr.clamp(max=self.pair_capacity).int(),
            server_indices=(pairs % n_servers).int(),
            user_indices=pairs // n_servers,
            covered=covered,
            has_overflow=((n_accepted < n_users) | (n_pairs > self.pair_capacity)).any(),
        )

    def _sample_proposals(self, batch_size: int) -> Tensor:
        """Return (batch_size, n_proposals, 2) points, uniform over the generator's cells."""
        device = self.features.device
        shape = (batch_size, self.n_proposals)
        cells = torch.randint(len(self.cell_corners), shape, device=device)
        return self.cell_corners[cells] + self.cell_size * torch.rand(*shape, 2, device=device)


def _find_first_true(flags: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the (B, count) first true columns of flags (B, n), padded, and their (B,) totals."""
    cumulative = flags.cumsum(1, dtype=torch.int32)
    ranks = torch.arange(1, count + 1, device=flags.device, dtype=torch.int32)
    columns = torch.searchsorted(cumulative, ranks.expand(len(flags), -1).contiguous())
    return columns.clamp(max=flags.shape[1] - 1), cumulative[:, -1]
