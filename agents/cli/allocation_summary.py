"""The summary that `edgegym allocate` prints."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from agents.cli.output import format_labeled_lines
from agents.protocols import BoundedAllocation
from agents.solvers.lexicographic import LexicographicSolver
from agents.solvers.optimal import Solution
from agents.solvers.priorities import Priorities
from eua_gym import CLOUD, Instance, score
from eua_gym.core.explanation import REASONS, explain_unserved
from eua_gym.core.objectives import DEFAULT_UTILIZATION_WEIGHT
from eua_gym.io.tables import Tables

LABEL_WIDTH = 13


@dataclass(frozen=True, kw_only=True)
class AllocationSummary:
    """The fields are the keys of the --json output."""

    agent: str
    users: int
    served: int
    unserved: dict[str, int]  # The number of users in the cloud, by reason.
    servers: int
    servers_used: int
    rent: float | None  # None if the servers have no costs.
    moves: int | None  # None without --previous.
    utilization: float
    reward: float
    utilization_weight: float
    served_bound: int
    rent_bound: float | None
    servers_used_bound: int | None  # Replaces rent_bound if the servers have no costs.
    proved: bool | None  # None if the agent is not a solver.
    assumed: list[str]
    not_read: list[str]
    wrote: list[str]

    def format_json(self) -> str:
        return json.dumps(asdict(self), indent=2)

    def format_text(self) -> str:
        lines = {
            "Agent": self.agent,
            "Allocated": self._describe_served_users(),
            "Cloud": self._describe_unserved_users(),
        }
        scope = "serving as many users"
        if self.moves is not None:
            lines["Moves"] = f"{self.moves:,} users changed server"
            scope += " with as few moves"
        lines["Servers"] = f"{self.servers_used:,} of {self.servers:,} in use"
        if self.rent is None:
            lines["Servers"] += f"; {scope} takes at least {self.servers_used_bound:,}"
        else:
            lines["Rent"] = f"{self.rent:,.10g}; {scope} costs at least {self.rent_bound:,.10g}"
        if self.proved is not None:
            lines["Optimal"] = "proved" if self.proved else "not proved"
        lines["Utilization"] = f"{self.utilization:.1%}"
        lines["Reward"] = f"{self.reward:.1%} at weight {self.utilization_weight:g}"
        lines["Assumed"] = "; ".join(self.assumed)
        lines["Not read"] = ", ".join(self.not_read)
        lines["Wrote"] = ", ".join(self.wrote)
        return format_labeled_lines(lines, LABEL_WIDTH)

    def _describe_served_users(self) -> str:
        return (
            f"{self.served:,} of {self.users:,} users ({self.served / self.users:.1%}); "
            f"no allocation serves more than {self.served_bound:,}"
        )

    def _describe_unserved_users(self) -> str:
        total = f"{self.users - self.served:,} users"
        reasons = [f"{count:,} {reason}" for reason, count in self.unserved.items() if count]
        return f"{total}: {', '.join(reasons)}" if reasons else total


def summarize_allocation(
    instance: Instance,
    allocation: np.ndarray,
    *,
    agent_name: str,
    solution: BoundedAllocation | None,
    previous: np.ndarray | None,
    utilization_weight: float | None,
    tables: Tables,
    output_paths: Sequence[Path],
) -> AllocationSummary:
    """Summarize allocation (n_users,), or raise InfeasibleAllocation. previous is (n_users,)."""
    if utilization_weight is None:
        utilization_weight = DEFAULT_UTILIZATION_WEIGHT
    metrics = score(instance, allocation, utilization_weight)
    reasons = explain_unserved(instance, allocation)
    active_servers = np.unique(allocation[allocation != CLOUD])
    costs = instance.server_costs
    served_bound, rent_bound = _compute_bounds(instance, allocation, solution)
    move_count = None
    if previous is not None:
        move_count = int(np.count_nonzero((previous != CLOUD) & (allocation != previous)))
    return AllocationSummary(
        agent=agent_name,
        users=instance.n_users,
        served=reasons.count(""),
        unserved={reason: reasons.count(reason) for reason in REASONS},
        servers=instance.n_servers,
        servers_used=len(active_servers),
        rent=None if costs is None else float(costs[active_servers].sum()),
        moves=move_count,
        utilization=metrics.utilization,
        reward=metrics.reward,
        utilization_weight=utilization_weight,
        served_bound=served_bound,
        rent_bound=None if costs is None else rent_bound,
        servers_used_bound=round(rent_bound) if costs is None else None,
        proved=None if solution is None else bool(solution.proved),
        assumed=tables.defaults_applied,
        not_read=tables.unread_columns,
        wrote=[str(path) for path in output_paths],
    )


def _compute_bounds(
    instance: Instance, allocation: np.ndarray, solution: BoundedAllocation | None
) -> tuple[int, float]:
    """Return the upper bound on the users served, and the lower bound on the rent."""
    # Only a solution of the lexicographic objective has a rent_bound, and bounds the share served.
    if isinstance(solution, Solution) and solution.rent_bound is not None:
        return round(solution.bound * instance.n_users), solution.rent_bound
    bounds = LexicographicSolver(Priorities(instance), allocation).get_bounds()
    return bounds.user_bound, bounds.rent_bound
