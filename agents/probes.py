"""Records what a user's functions return on fixed inputs, so that resuming detects a change."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from agents.seeds import Stream, make_rng
from edgegym.fingerprints import compute_rounded_fingerprint
from eua_gym.core import rules
from eua_gym.core.instance import Instance
from eua_gym.core.objectives import call_scalar_function
from eua_gym.core.trace import Trace
from eua_gym.online.slots import (
    ARRIVING,
    SlotCursor,
    SlotFunction,
    SlotInstance,
    call_slot_function,
)
from eua_gym.protocols import Problem

CLOUD_SHARES = (0.0, 0.3, 0.9)  # Of the users, in the allocations that probe a function.
SLOT_QUANTILES = (0.1, 0.5, 0.9)  # Of the arrivals: the slots that probe a slot function.


def _sample_allocations(problem: Problem) -> list[np.ndarray]:
    """Return a feasible (n_users,) allocation for each of CLOUD_SHARES, always the same ones."""
    instance = (
        problem if isinstance(problem, Instance) else Instance(problem.users, problem.servers)
    )
    indptr, server_indices = instance.coverage
    counts = np.diff(indptr)
    padded_servers = np.append(server_indices, rules.CLOUD).astype(np.int64)
    rng = make_rng(Stream.PROBE, 0)
    allocations = []
    for cloud_share in CLOUD_SHARES:
        pairs = indptr[:-1] + (rng.random(instance.n_users) * counts).astype(np.int64)
        is_offered = (counts > 0) & (rng.random(instance.n_users) >= cloud_share)
        actions = np.where(is_offered, padded_servers[pairs], rules.CLOUD)
        allocations.append(rules.apply_actions(instance.demands, instance.capacities, actions)[0])
    return allocations


def _call_or_nan(call: Callable[[], float]) -> float:
    """A valid function may be undefined on a probe, such as one that serves no user."""
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return call()
    except Exception:
        return np.nan


def probe_functions(functions: Iterable[object], problems: Sequence[Problem]) -> str:
    """Return a digest of the values of objectives or metrics on random allocations of problems.

    An objective that is not a function consists of numbers, and is left out.
    """
    callables = [function for function in functions if callable(function)]
    values = [
        _call_or_nan(partial(call_scalar_function, function, problem, allocation))
        for problem in (problems if callables else ())
        for allocation in _sample_allocations(problem)
        for function in callables
    ]
    return compute_rounded_fingerprint(np.array(values))


def _compute_slot_total(
    function: SlotFunction, instance: SlotInstance, allocation: np.ndarray, previous: np.ndarray
) -> float:
    return call_slot_function(function, instance, allocation, previous).total


def probe_slot_functions(functions: Sequence[SlotFunction], traces: Sequence[Trace]) -> str:
    """Return a digest of the values of slot functions on random allocations in busy slots."""
    values = []
    for trace in traces:
        for slot in np.quantile(trace.arrivals, SLOT_QUANTILES, method="lower").tolist():
            instance = SlotCursor(trace, first_slot=slot).instance
            allocations = _sample_allocations(instance)
            previous = np.where(
                trace.arrivals[instance.user_rows] == slot, ARRIVING, allocations[1]
            )
            values += [
                _call_or_nan(partial(_compute_slot_total, function, instance, allocation, previous))
                for allocation in allocations
                for function in functions
            ]
    return compute_rounded_fingerprint(np.array(values))
