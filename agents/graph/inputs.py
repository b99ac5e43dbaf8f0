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
from eua_gym.core.objectives import Objective

N_CLASSES, N_RESOURCES = 3, 4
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
    if padding := N_RESOURCES - demands.shape[1]:
        return np.pad(demands, ((0, 0), (0, padding))), np.pad(capacities, ((0, 0), (0, padding)))
    return demands, capacities


def _normalize_demands(demands: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return demands (n_users, 4) over their means, their (n_users,) sums, and the (4,) means."""
    means = np.ones(len(demands)) @ demands / len(demands)
    # float32 drops the last digits, which depend on the units and would break ties.
    scaled = (demands / np.where(means > 0, means, 1)).astype(np.float32)
    return scaled, scaled[:, 0] + scaled[:, 1] + scaled[:, 2] + scaled[:, 3], means


def compute_decoding_order(instance: Instance, rule: str) -> np.ndarray:
    """Return the (n_users,) users, "largest" or "smallest" first, then by their server count."""
    sizes = _normalize_demands(select_resources(instance.demands, instance.capacities)[0])[1]
    return np.lexsort((np.diff(instance.coverage.indptr), -sizes if rule == "largest" else sizes))


def _normalize_instance(raw_demands: np.ndarray, raw_capacities: np.ndarray) -> NormalizedInstance:
    demands, sizes, means = _normalize_demands(raw_demands)
    capped = np.minimum(raw_capacities, MAX_NORMALIZED_CAPACITY * len(demands) * means)
    capacities = np.where(
        means > 0, capped / np.where(means > 0, means, 1), MAX_NORMALIZED_CAPACITY
    )
    ordered = np.sort(sizes)
    # Users of equal size share the class of their middle rank.
    ranks = (ordered.searchsorted(sizes, "left") + ordered.searchsorted(sizes, "right")) / 2
    classes = (ranks * N_CLASSES / len(sizes)).astype(np.int64)
    members = np.eye(N_CLASSES, dtype=np.float32)[:, classes]
    counts = members.sum(axis=1, keepdims=True)
    class_sums = np.einsum("cu,uk->ck", members, demands)
    class_means = np.where(counts > 0, class_sums / counts.clip(min=1), 1).clip(min=1e-6)
    return NormalizedInstance(
        demands, capacities.astype(np.float32), classes, class_means.astype(np.float32)
    )


@jit
def _find_feasible_pairs(
    demands: np.ndarray, capacities: np.ndarray, indptr: np.ndarray, server_indices: np.ndarray
) -> np.ndarray:
    """Return (n_pairs,) whether the user fits on the server when that is empty."""
    load, pairs = np.zeros(capacities.shape), np.empty(len(capacities), np.int64)
    is_feasible = np.zeros(len(server_indices), np.bool_)
    for user in range(len(demands)):
        arguments = (demands, user, capacities, load, indptr, server_indices, True, pairs)
        for index in range(rules.list_feasible_pairs(*arguments)):
            is_feasible[pairs[index]] = True
    return is_feasible


def get_utilization_weight(objective: Objective) -> float:
    """Return the network's weight input, which is 0.5 for any objective but the paper's."""
    return float(getattr(objective, "utilization_weight", 0.5))


class GraphBatch(InstanceBatch):
    def __init__(
        self,
        instances: Sequence[Instance],
        objectives: Sequence[Objective],
        order: str,
        device: torch.device,
    ) -> None:
        super().__init__(
            instances, objectives, [compute_decoding_order(i, order) for i in instances]
        )
        self.normalized: list[NormalizedInstance] = []
        columns = zip(*map(self._add_instance, self.views), strict=True)
        pair_users, pair_servers, *floats = (np.concatenate(column) for column in columns)
        self.users, self.servers = build_adjacencies(
            pair_users, pair_servers, self.n_users, self.n_servers, device
        )
        tensors: list[Tensor] = [torch.from_numpy(a.astype(np.float32)).to(device) for a in floats]
        self.is_feasible, self.user_features, self.capacities, relative, scalars = tensors
        self.utilization_weights, self.user_counts, self.server_shares = scalars.split(1, dim=1)
        self.sorted_capacities, self.resource_order = self.capacities.sort(dim=1, stable=True)
        self.relative_capacities = relative.gather(1, self.resource_order)
        counts = torch.tensor([instance.n_servers for instance in instances])
        self.server_instances = torch.repeat_interleave(counts).to(device)

    def _add_instance(self, view: InstanceView) -> tuple[np.ndarray, ...]:
        demands, capacities = select_resources(view.demands, view.capacities)
        self.normalized.append(normalized := _normalize_instance(demands, capacities))
        mean, n_users, n_servers = capacities.mean(axis=0), len(demands), len(capacities)
        classes = np.eye(N_CLASSES)[normalized.size_classes]
        return (
            view.coverage.get_user_indices() + view.users.start,
            view.coverage.server_indices.astype(np.int64) + view.servers.start,
            _find_feasible_pairs(*view.get_kernel_arguments()),
            np.column_stack([normalized.demands, classes, np.ones(n_users)]),
            normalized.capacities,
            capacities / np.where(mean > 0, mean, 1),
            np.full(
                (n_servers, 3), (get_utilization_weight(view.objective), n_users, 1 / n_servers)
            ),
        )
