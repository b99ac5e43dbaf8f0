"""The graph policy's view of an instance, which has no coordinates and no units."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from agents.graph.sparse import build_adjacencies
from agents.reinforce.batch import InstanceBatch, InstanceView
from edgegym.jit import jit
from eua_gym.core import rules
from eua_gym.core.instance import Instance
from eua_gym.core.objectives import DEFAULT_UTILIZATION_WEIGHT, Objective

N_CLASSES = 3
N_RESOURCES = 4
MAX_NORMALIZED_CAPACITY = 1e4  # The capacity of a resource that no user demands.


class NormalizedInstance(NamedTuple):
    """One instance, with each resource in units of the mean demand for it."""

    demands: np.ndarray  # (n_users, 4)
    capacities: np.ndarray  # (n_servers, 4)
    size_classes: np.ndarray  # (n_users,) the tercile of each user's size
    class_mean_demands: np.ndarray  # (3, 4)


def select_resources(demands: np.ndarray, capacities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return demands (n, R) and capacities (m, R) with four columns: zero-padded, or the tightest.

    The rollout still checks capacity in all R.
    """
    if demands.shape[1] > N_RESOURCES:
        loads = demands.sum(axis=0) / capacities.sum(axis=0).clip(min=1e-100)
        columns = np.sort(np.argsort(-loads, kind="stable")[:N_RESOURCES])
        return demands.take(columns, axis=1), capacities.take(columns, axis=1)
    if missing_count := N_RESOURCES - demands.shape[1]:
        padding = ((0, 0), (0, missing_count))
        return np.pad(demands, padding), np.pad(capacities, padding)
    return demands, capacities


def _normalize_demands(demands: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return demands (n_users, 4) over their means, their (n_users,) sums, and the (4,) means."""
    means = np.ones(len(demands)) @ demands / len(demands)
    # float32 drops the last digits, which depend on the units and would break ties.
    scaled = (demands / np.where(means > 0, means, 1)).astype(np.float32)
    sizes = scaled[:, 0] + scaled[:, 1] + scaled[:, 2] + scaled[:, 3]
    return scaled, sizes, means


def compute_decoding_order(instance: Instance, rule: str) -> np.ndarray:
    """Return the (n_users,) users, "largest" or "smallest" first, then by their server count."""
    demands, _ = select_resources(instance.demands, instance.capacities)
    _, sizes, _ = _normalize_demands(demands)
    server_counts = np.diff(instance.coverage.indptr)
    return np.lexsort((server_counts, -sizes if rule == "largest" else sizes))


def _compute_size_classes(sizes: np.ndarray) -> np.ndarray:
    """Return the tercile of each of sizes (n_users,). Equal sizes share their middle rank."""
    sorted_sizes = np.sort(sizes)
    first_ranks = sorted_sizes.searchsorted(sizes, "left")
    end_ranks = sorted_sizes.searchsorted(sizes, "right")
    middle_ranks = (first_ranks + end_ranks) / 2
    return (middle_ranks * N_CLASSES / len(sizes)).astype(np.int64)


def _normalize_instance(raw_demands: np.ndarray, raw_capacities: np.ndarray) -> NormalizedInstance:
    """Normalize raw_demands (n_users, 4) and raw_capacities (n_servers, 4)."""
    demands, sizes, means = _normalize_demands(raw_demands)
    is_demanded = means > 0
    clipped = np.minimum(raw_capacities, MAX_NORMALIZED_CAPACITY * len(demands) * means)
    capacities = np.where(
        is_demanded, clipped / np.where(is_demanded, means, 1), MAX_NORMALIZED_CAPACITY
    )

    size_classes = _compute_size_classes(sizes)
    is_member = np.eye(N_CLASSES, dtype=np.float32)[:, size_classes]
    class_counts = is_member.sum(axis=1, keepdims=True)
    class_sums = np.einsum("cu,uk->ck", is_member, demands)
    class_means = np.where(class_counts > 0, class_sums / class_counts.clip(min=1), 1)
    return NormalizedInstance(
        demands=demands,
        capacities=capacities.astype(np.float32),
        size_classes=size_classes,
        class_mean_demands=class_means.clip(min=1e-6).astype(np.float32),
    )


@jit
def _find_feasible_pairs(
    demands: np.ndarray, capacities: np.ndarray, indptr: np.ndarray, server_indices: np.ndarray
) -> np.ndarray:
    """Return (n_pairs,) whether the user fits on the server when that is empty."""
    load = np.zeros(capacities.shape)
    pairs = np.empty(len(capacities), np.int64)
    is_feasible = np.zeros(len(server_indices), np.bool_)
    for user in range(len(demands)):
        count = rules.list_feasible_pairs(
            demands, user, capacities, load, indptr, server_indices, True, pairs
        )
        for index in range(count):
            is_feasible[pairs[index]] = True
    return is_feasible


def get_utilization_weight(objective: Objective) -> float:
    """Return the network's weight input, which is 0.5 for any objective but the paper's."""
    return float(getattr(objective, "utilization_weight", DEFAULT_UTILIZATION_WEIGHT))


class _GraphArrays(NamedTuple):
    """The encoder's inputs, for one instance or concatenated over a batch."""

    pair_users: np.ndarray  # (n_pairs,) indices into the batch
    pair_servers: np.ndarray  # (n_pairs,)
    is_feasible: np.ndarray  # (n_pairs,)
    user_features: np.ndarray  # (n_users, 8): four demands, three class flags, and 1
    capacities: np.ndarray  # (n_servers, 4) in mean demands
    relative_capacities: np.ndarray  # (n_servers, 4) in the instance's mean capacities
    utilization_weights: np.ndarray  # (n_servers, 1) of the server's instance
    user_counts: np.ndarray  # (n_servers, 1) of the server's instance
    server_shares: np.ndarray  # (n_servers, 1): 1 over the server count of the server's instance


def _build_graph_arrays(view: InstanceView) -> tuple[_GraphArrays, NormalizedInstance]:
    demands, capacities = select_resources(view.demands, view.capacities)
    normalized = _normalize_instance(demands, capacities)
    n_users = len(demands)
    n_servers = len(capacities)
    mean_capacities = capacities.mean(axis=0)
    class_flags = np.eye(N_CLASSES)[normalized.size_classes]
    arrays = _GraphArrays(
        pair_users=view.coverage.get_user_indices() + view.users.start,
        pair_servers=view.coverage.server_indices.astype(np.int64) + view.servers.start,
        is_feasible=_find_feasible_pairs(*view.get_kernel_arguments()),
        user_features=np.column_stack([normalized.demands, class_flags, np.ones(n_users)]),
        capacities=normalized.capacities,
        relative_capacities=capacities / np.where(mean_capacities > 0, mean_capacities, 1),
        utilization_weights=np.full((n_servers, 1), get_utilization_weight(view.objective)),
        user_counts=np.full((n_servers, 1), n_users),
        server_shares=np.full((n_servers, 1), 1 / n_servers),
    )
    return arrays, normalized


class GraphBatch(InstanceBatch):
    """The encoder's inputs as tensors, with each server's resources sorted tightest first."""

    def __init__(
        self,
        instances: Sequence[Instance],
        objectives: Sequence[Objective],
        order: str,
        device: torch.device,
    ) -> None:
        def to_tensor(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array.astype(np.float32)).to(device)

        orders = [compute_decoding_order(instance, order) for instance in instances]
        super().__init__(instances, objectives, orders)
        instance_arrays, self.normalized = zip(*map(_build_graph_arrays, self.views), strict=True)
        arrays = _GraphArrays._make(map(np.concatenate, zip(*instance_arrays, strict=True)))
        self.users, self.servers = build_adjacencies(
            arrays.pair_users, arrays.pair_servers, self.n_users, self.n_servers, device
        )
        self.is_feasible = to_tensor(arrays.is_feasible)
        self.user_features = to_tensor(arrays.user_features)
        self.capacities = to_tensor(arrays.capacities)
        self.utilization_weights = to_tensor(arrays.utilization_weights)
        self.user_counts = to_tensor(arrays.user_counts)
        self.server_shares = to_tensor(arrays.server_shares)
        self.sorted_capacities, self.resource_order = self.capacities.sort(dim=1, stable=True)
        self.relative_capacities = to_tensor(arrays.relative_capacities).gather(
            1, self.resource_order
        )
        server_counts = torch.tensor([instance.n_servers for instance in instances])
        self.server_instances = torch.repeat_interleave(server_counts).to(device)
