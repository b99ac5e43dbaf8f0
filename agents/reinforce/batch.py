"""Several instances as one disjoint graph, with users in decoding order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from eua_gym.core.coverage import Coverage, reorder_users
from eua_gym.core.instance import DEMAND_OFFSET, Instance
from eua_gym.core.objectives import Objective, evaluate_allocations


@dataclass(frozen=True)
class InstanceView:
    """One instance of a batch. The slices locate it in the batch, and its arrays are its own."""

    instance: Instance
    objective: Objective
    users: slice
    servers: slice
    pairs: slice
    order: np.ndarray  # (n_users,) the instance's row for each step
    demands: np.ndarray  # (n_users, R)
    capacities: np.ndarray  # (n_servers, R)
    coverage: Coverage

    def get_kernel_arguments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return demands, capacities, indptr and server_indices."""
        return self.demands, self.capacities, self.coverage.indptr, self.coverage.server_indices

    def to_allocations(self, actions: np.ndarray) -> np.ndarray:
        """Reorder actions (n_episodes, n_users) from decoding order to arrival order."""
        allocations = np.empty_like(actions)
        allocations[:, self.order] = actions
        return allocations

    def compute_rewards(self, actions: np.ndarray) -> np.ndarray:
        """Return the (n_episodes,) objective values of actions (n_episodes, n_users)."""
        return evaluate_allocations(self.objective, self.instance, self.to_allocations(actions))


class InstanceBatch:
    """Concatenates instances. Each of orders is (n_users,), the instance's row for each step."""

    def __init__(
        self,
        instances: Sequence[Instance],
        objectives: Sequence[Objective],
        orders: Sequence[np.ndarray],
    ) -> None:
        self.views: list[InstanceView] = []
        self.n_users = 0
        self.n_servers = 0
        self.n_pairs = 0
        for instance, objective, order in zip(instances, objectives, orders, strict=True):
            coverage = Coverage(*reorder_users(*instance.coverage, order))
            view = InstanceView(
                instance=instance,
                objective=objective,
                users=slice(self.n_users, self.n_users + len(order)),
                servers=slice(self.n_servers, self.n_servers + instance.n_servers),
                pairs=slice(self.n_pairs, self.n_pairs + len(coverage.server_indices)),
                order=order,
                demands=np.ascontiguousarray(instance.users[order, DEMAND_OFFSET:]),
                capacities=instance.capacities,
                coverage=coverage,
            )
            self.views.append(view)
            self.n_users = view.users.stop
            self.n_servers = view.servers.stop
            self.n_pairs = view.pairs.stop
