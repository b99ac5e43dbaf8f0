"""Records what a user's functions return on fixed inputs, so that resuming detects a change."""

import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from agents.seeds import Stream, make_rng
from edgegym.fingerprints import compute_rounded_fingerprint
from eua_gym.core import rules
from eua_gym.core.instance import Instance
from eua_gym.core.objectives import call_scalar_function
from eua_gym.protocols import Problem

CLOUD_SHARES = (0.0, 0.3, 0.9)  # Of the users, in the allocations that probe a function.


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


def _call_or_nan(function: object, problem: Problem, allocation: np.ndarray) -> float:
    """A valid function may be undefined on a probe, such as one that serves no user."""
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return call_scalar_function(function, problem, allocation)  # type: ignore[arg-type]
    except Exception:
        return np.nan


def probe_functions(functions: Iterable[object], problems: Sequence[Problem]) -> str:
    """Return a digest of the values of objectives or metrics on random allocations of problems.

    An objective that is not a function consists of numbers, and is left out.
    """
    callables = [function for function in functions if callable(function)]
    values = [
        _call_or_nan(function, problem, allocation)
        for problem in (problems if callables else ())
        for allocation in _sample_allocations(problem)
        for function in callables
    ]
    return compute_rounded_fingerprint(np.array(values))
