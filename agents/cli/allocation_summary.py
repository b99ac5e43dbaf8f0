"""The summary that `edgegym allocate` prints."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypedDict

import numpy as np

from agents.cli.output import format_labeled_lines
from agents.planning.bounds import LPBounds
from agents.planning.planner import get_default_steps
from agents.planning.problem import build_problem, get_rents
from agents.protocols import BoundedAllocation
from agents.solvers.solution import Solution
from eua_gym import CLOUD, Instance, score
from eua_gym.core.explanation import REASONS, count_blocking_resources, explain_unserved
from eua_gym.core.objectives import DEFAULT_UTILIZATION_WEIGHT
from eua_gym.core.outage import Outage
from eua_gym.io.previous import PreviousAllocation
from eua_gym.io.tables import Tables

LABEL_WIDTH = 13
MAX_PRINTED_PRIORITIES = 6


class PriorityCount(TypedDict):
    priority: float
    users: int
    served: int


class Changes(TypedDict):
    """The numbers of users, and of rows of --previous. Each is None without that option."""

    kept: int | None
    moves: int | None
    dropped: int | None
    new: int | None  # Served now, and not before.
    unmatched: int | None  # Rows whose user is not in the users file.
    unmatched_servers: int | None  # Rows whose server is not in the servers file.


@dataclass(frozen=True, kw_only=True)
class AllocationSummary:
    """The fields are the keys of the --json output."""

    agent: str
    users: int
    served: int
    unserved: dict[str, int]  # The number of users in the cloud, by reason.
    blocking_resources: dict[str, int]  # The number of no_capacity users, by resource.
    priorities: list[PriorityCount]  # From the highest. It is empty without the column.
    servers: int
    servers_used: int
    rent: float | None  # None if the servers have no costs.
    changes: Changes  # Its keys are at the top level of the JSON.
    outages_with_loss: int | None  # None without --outages-out.
    max_outage_loss: int | None
    max_load: float
    utilization: float
    reward: float
    utilization_weight: float
    served_bound: int
    served_gap_percent: float
    rent_bound: float | None
    servers_used_bound: int | None  # Replaces rent_bound if the servers have no costs.
    rent_gap_percent: float | None  # Of the rent or else the servers. None if only the bound is 0.
    proved: bool | None  # None if the agent is not a solver.
    assumed: list[str]
    not_read: list[str]
    wrote: list[str]

    def format_json(self) -> str:
        values = asdict(self)
        changes = values.pop("changes")
        return json.dumps(values | changes, indent=2)

    def format_text(self) -> str:
        lines = {
            "Agent": self.agent,
            "Allocated": self._describe_served_users(),
            "Priorities": self._describe_priorities(),
            "Cloud": self._describe_unserved_users(),
        }
        scope = "serving as many users"
        if len(self.priorities) > 1:
            scope += " of each priority"
        if self.changes["moves"] is not None:
            lines["Previous"] = self._describe_changes()
            scope += " with as few moves"
        gap = "" if self.rent_gap_percent is None else f" (gap {self.rent_gap_percent:.1f}%)"
        lines["Servers"] = f"{self.servers_used:,} of {self.servers:,} in use"
        if self.rent is None:
            lines["Servers"] += f"; {scope} takes at least {self.servers_used_bound:,}{gap}"
        else:
            lines["Rent"] = (
                f"{self.rent:,.12g}; {scope} costs at least {self.rent_bound:,.12g}{gap}"
            )
        if self.proved is not None:
            lines["Optimal"] = "proved" if self.proved else "not proved"
        if self.outages_with_loss is not None:
            lines["Outages"] = (
                f"users lose service in {self.outages_with_loss:,} of {self.servers_used:,}; "
                f"at most {self.max_outage_loss:,} in one"
            )
        lines["Utilization"] = f"{self.utilization:.1%}"
        if self.max_load < 1:
            lines["Utilization"] += f" of the usable capacity, at --max-load {self.max_load:g}"
        lines["Reward"] = f"{self.reward:.1%} at weight {self.utilization_weight:g}"
        lines["Assumed"] = "; ".join(self.assumed)
        lines["Not read"] = ", ".join(self.not_read)
        lines["Wrote"] = ", ".join(self.wrote)
        return format_labeled_lines(lines, LABEL_WIDTH)

    def _describe_served_users(self) -> str:
        scope = "no allocation"
        if len(self.priorities) > 1:
            scope += " that follows the priorities"
        elif self.changes["moves"] is not None:
            scope += " that serves the previous users first"
        return (
            f"{self.served:,} of {self.users:,} users ({self.served / self.users:.1%}); "
            f"{scope} serves more than {self.served_bound:,} (gap {self.served_gap_percent:.1f}%)"
        )

    def _describe_priorities(self) -> str:
        if len(self.priorities) <= MAX_PRINTED_PRIORITIES:
            part = "{served:,} of {users:,} at {priority:g}"
            return "; ".join(map(part.format_map, self.priorities))
        text = f"{len(self.priorities):,} levels"
        short_levels = [count for count in self.priorities if count["served"] < count["users"]]
        if short_levels:
            text += f"; the highest with an unserved user is {short_levels[0]['priority']:g}"
        return text

    def _describe_unserved_users(self) -> str:
        total = f"{self.users - self.served:,} users"
        reasons = {
            reason: f"{count:,} {reason}" for reason, count in self.unserved.items() if count
        }
        if self.blocking_resources:
            counts = (f"{name} {count:,}" for name, count in self.blocking_resources.items())
            reasons["no_capacity"] += f" ({', '.join(counts)})"
        return f"{total}: {', '.join(reasons.values())}" if reasons else total

    def _describe_changes(self) -> str:
        text = "{kept:,} kept, {moves:,} moved, {dropped:,} dropped, {new:,} new; unmatched rows: "
        text += "{unmatched:,} by user, {unmatched_servers:,} by server"
        return text.format_map(self.changes)


def summarize_allocation(
    instance: Instance,
    allocation: np.ndarray,
    *,
    agent_name: str,
    solution: BoundedAllocation | None,
    previous: PreviousAllocation | None,
    outages: Sequence[Outage] | None,
    utilization_weight: float | None,
    tables: Tables,
    output_paths: Sequence[Path],
) -> AllocationSummary:
    """Summarize allocation (n_users,), or raise InfeasibleAllocation."""
    if utilization_weight is None:
        utilization_weight = DEFAULT_UTILIZATION_WEIGHT
    metrics = score(instance, allocation, utilization_weight)
    reasons = explain_unserved(instance, allocation)
    served_count = reasons.count("")
    active_servers = np.unique(allocation[allocation != CLOUD])
    has_costs = instance.server_costs is not None
    rent = math.fsum(get_rents(instance)[active_servers])
    served_bound, rent_bound = _compute_bounds(instance, allocation, solution)
    losses = None if outages is None else [outage.lost_count for outage in outages]
    return AllocationSummary(
        agent=agent_name,
        users=instance.n_users,
        served=served_count,
        unserved={reason: reasons.count(reason) for reason in REASONS},
        blocking_resources=count_blocking_resources(instance, allocation, tables.resource_names),
        priorities=_count_by_priority(instance, allocation),
        servers=instance.n_servers,
        servers_used=len(active_servers),
        rent=rent if has_costs else None,
        changes=_count_changes(allocation, previous),
        outages_with_loss=None if losses is None else sum(loss > 0 for loss in losses),
        max_outage_loss=None if losses is None else max(losses, default=0),
        max_load=instance.planning_limits.max_load,
        utilization=metrics.utilization,
        reward=metrics.reward,
        utilization_weight=utilization_weight,
        served_bound=served_bound,
        served_gap_percent=100 * (served_bound - served_count) / max(served_bound, 1),
        rent_bound=rent_bound if has_costs else None,
        servers_used_bound=None if has_costs else round(rent_bound),
        rent_gap_percent=_compute_rent_gap(rent, rent_bound),
        proved=None if solution is None else bool(solution.proved),
        assumed=tables.defaults_applied,
        not_read=tables.unread_columns,
        wrote=[str(path) for path in output_paths],
    )


def _compute_rent_gap(rent: float, bound: float) -> float | None:
    """Return the percentage by which rent exceeds its lower bound."""
    if rent <= bound:
        return 0.0
    return 100 * (rent / bound - 1) if bound > 0 else None


def _count_by_priority(instance: Instance, allocation: np.ndarray) -> list[PriorityCount]:
    """Return the users and those that allocation (n_users,) serves, from the highest priority."""
    priorities = instance.planning_limits.priorities
    if priorities is None:
        return []
    values, levels, user_counts = np.unique(priorities, return_inverse=True, return_counts=True)
    served_counts = np.bincount(levels[allocation != CLOUD], minlength=len(values))
    rows = zip(values.tolist(), user_counts.tolist(), served_counts.tolist(), strict=True)
    counts = [
        PriorityCount(priority=value, users=users, served=served) for value, users, served in rows
    ]
    return counts[::-1]


def _count_changes(allocation: np.ndarray, previous: PreviousAllocation | None) -> Changes:
    """Compare allocation (n_users,) with previous."""
    if previous is None:
        return Changes(
            kept=None, moves=None, dropped=None, new=None, unmatched=None, unmatched_servers=None
        )
    was_served = previous.servers != CLOUD
    is_served = allocation != CLOUD
    is_same = allocation == previous.servers
    return Changes(
        kept=int(np.count_nonzero(is_served & is_same)),
        moves=int(np.count_nonzero(was_served & is_served & ~is_same)),
        dropped=int(np.count_nonzero(was_served & ~is_served)),
        new=int(np.count_nonzero(~was_served & is_served)),
        unmatched=previous.unmatched_user_count,
        unmatched_servers=previous.unmatched_server_count,
    )


def _compute_bounds(
    instance: Instance, allocation: np.ndarray, solution: BoundedAllocation | None
) -> tuple[int, float]:
    """Return the upper bound on the users served, and the lower bound on the rent."""
    # Only a solution of the lexicographic objective has a rent_bound, and bounds the share served.
    if isinstance(solution, Solution) and solution.rent_bound is not None:
        return round(solution.bound * instance.n_users), solution.rent_bound
    bounds = LPBounds(build_problem(instance), get_default_steps(instance))
    return bounds.compute_user_bound(allocation), bounds.compute_rent_bound(allocation)
