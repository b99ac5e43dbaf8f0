"""Derives an episode's schedule from its decisions, and loads over time from a schedule.

A schedule is (n_rows, 4) integers: user, server, first slot and end slot, which is exclusive.
"""

from typing import NamedTuple

import numpy as np

from eua_gym.core.instance import DEMAND_OFFSET
from eua_gym.core.trace import Trace

REJECTED = -3  # Like CLOUD and UNCOVERED in place of a server: one had room, and was not chosen.
LOAD_DIGITS = 10  # Significant digits, which leave out the rounding errors of a running sum.
MAX_EXACT_POWER_OF_TEN = 22  # In a float64.


class Intervals(NamedTuple):
    """Ranges of slots on servers. Each field is (n_intervals,)."""

    servers: np.ndarray
    first_slots: np.ndarray
    end_slots: np.ndarray


class ServerLoads(NamedTuple):
    """Each server's slots, split into intervals of constant load. Idle intervals are included."""

    intervals: Intervals
    user_counts: np.ndarray  # (n_intervals,)
    loads: np.ndarray  # (n_intervals, R)


def convert_decisions(
    trace: Trace, decisions: np.ndarray, slot: int, pending_users: np.ndarray
) -> np.ndarray:
    """Return rows like a schedule's, for the cloud too, ordered by first slot and user.

    A decision holds until the user's next one, its departure or the end of the current slot.

    Args:
        trace: The episode's trace.
        decisions: (n_decisions, 3) user, server and slot, in the episode's order. A negative server
            is a reason for the cloud.
        slot: The current slot.
        pending_users: The users that still need a decision in it.
    """
    final_ends = np.minimum(trace.arrivals + trace.durations, slot + 1)
    final_ends[pending_users] = slot
    order = np.argsort(decisions[:, 0], kind="stable")
    users, servers, _ = decisions[order].T
    is_repeated = np.zeros(len(order), bool)
    is_repeated[1:] = (users[1:] == users[:-1]) & (servers[1:] == servers[:-1])
    order = order[~is_repeated]
    users, _, first_slots = decisions[order].T
    end_slots = final_ends[users]
    has_successor = users[:-1] == users[1:]
    end_slots[:-1][has_successor] = first_slots[1:][has_successor]
    ends_by_decision = np.zeros(len(decisions), np.int64)
    ends_by_decision[order] = end_slots
    return np.column_stack([decisions, ends_by_decision])[ends_by_decision > 0]


def sum_by_slot(
    first_slots: np.ndarray, end_slots: np.ndarray, n_slots: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return the (n_slots,) count, or sum of weights, of the (n,) ranges that contain each slot."""
    changes = np.bincount(first_slots, weights, n_slots + 1)
    changes -= np.bincount(end_slots, weights, n_slots + 1)
    return changes[:-1].cumsum().clip(min=0)


def find_active_intervals(trace: Trace, schedule: np.ndarray) -> Intervals:
    """Return the disjoint intervals in which a server has a user."""
    # On this time axis each server has a range of its own, so one running maximum serves all.
    stride = trace.n_slots + 1
    _, servers, first_slots, end_slots = schedule.T
    starts = servers * stride + first_slots
    order = starts.argsort()
    starts = starts[order]
    ends = np.maximum.accumulate((servers * stride + end_slots)[order])
    is_first = np.ones(len(order), bool)
    is_first[1:] = starts[1:] > ends[:-1]
    is_last = np.roll(is_first, -1)
    return Intervals(starts[is_first] // stride, starts[is_first] % stride, ends[is_last] % stride)


def _round_loads(loads: np.ndarray) -> np.ndarray:
    exponents = np.floor(np.log10(loads, out=np.zeros_like(loads), where=loads > 0))
    scales = 10 ** (LOAD_DIGITS - 1 - exponents).clip(0, MAX_EXACT_POWER_OF_TEN)
    return np.rint(loads * scales) / scales


def _accumulate_load(changes: np.ndarray) -> np.ndarray:
    """Return the running sum of signed demands (n_events,). It restarts when no demand is left."""
    totals = changes.cumsum()
    is_idle = np.sign(changes).cumsum() == 0
    latest_idle_events = np.maximum.accumulate(np.arange(len(changes)) * is_idle)
    return (totals - totals[latest_idle_events]).clip(min=0)


def compute_server_loads(trace: Trace, schedule: np.ndarray) -> ServerLoads:
    """Return the loads by server and time. Their number grows with the schedule's rows alone."""
    stride = trace.n_slots + 1
    users, servers, first_slots, end_slots = schedule.T
    # The events are a no-op in slot 0 of each server, then the departures, then the assignments.
    no_ops = np.arange(trace.n_servers) * stride
    keys = np.concatenate([no_ops, servers * stride + end_slots, servers * stride + first_slots])
    signs = np.repeat([0, -1, 1], [len(no_ops), len(users), len(users)])
    order = keys.argsort(kind="stable")
    keys = keys[order]
    signs = signs[order]
    event_users = np.concatenate([np.zeros_like(no_ops), users, users])[order]

    is_last_in_slot = np.append(keys[1:] != keys[:-1], True)
    events = np.flatnonzero(is_last_in_slot & (keys % stride < trace.n_slots))
    user_counts = signs.cumsum()[events]
    loads = np.empty((len(events), trace.n_resources))
    for resource, demands in enumerate(trace.users[:, DEMAND_OFFSET:].T):
        loads[:, resource] = _round_loads(_accumulate_load(signs * demands[event_users])[events])

    interval_servers, starts = np.divmod(keys[events], stride)
    is_change = starts == 0
    is_change[1:] |= (user_counts[1:] != user_counts[:-1]) | (loads[1:] != loads[:-1]).any(axis=1)
    starts = starts[is_change]
    next_starts = np.roll(starts, -1)
    ends = np.where(next_starts == 0, trace.n_slots, next_starts)
    intervals = Intervals(interval_servers[is_change], starts, ends)
    return ServerLoads(intervals, user_counts[is_change], loads[is_change])
