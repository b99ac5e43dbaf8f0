"""The statistics of past arrivals that the candidate observation reads.

The functions allocate nothing. In each of them, env indexes state and index indexes data.
"""

from edgegym.jit import inline
from eua_gym.core import candidates
from eua_gym.online.state import OnlineData, OnlineState

RECENCY_DECAY = 0.95  # Per slot.
RECENCY_WINDOW = 1 / (1 - RECENCY_DECAY)  # Slots.
NEGLIGIBLE_ARRIVALS = 1e-6  # Below this, the sums no longer decay, so empty slots cost nothing.


@inline
def reset_history(data: OnlineData, state: OnlineState, env: int, index: int) -> None:
    state.observed_arrivals[env] = 0
    state.recent_arrivals[env] = 0.0
    for server in range(data.n_servers[index]):
        state.covered_arrivals[env, server] = 0.0
        state.shared_arrivals[env, server] = 0.0
        state.recent_shared_demands[env, server] = 0.0
        state.recent_exclusive_counts[env, server] = 0.0


@inline
def record_arrival(data: OnlineData, state: OnlineState, env: int, index: int) -> None:
    """Add the current user, shared equally among the servers that cover it."""
    demand = data.demands[index, state.current_user[env]]
    inverse_references = state.inverse_references[env]
    state.observed_arrivals[env] += 1
    state.recent_arrivals[env] += 1
    candidates.update_running_references(
        demand, state.observed_arrivals[env], state.references[env], inverse_references
    )
    size = candidates.compute_relative_size(demand, inverse_references[candidates.MEDIUM])
    count = state.covering_count[env]
    for entry in range(count):
        server = state.covering_servers[env, entry]
        state.covered_arrivals[env, server] += 1
        state.shared_arrivals[env, server] += 1 / count
        state.recent_shared_demands[env, server] += size / count


@inline
def decay_history(data: OnlineData, state: OnlineState, env: int, index: int) -> None:
    """Age the recent sums by one slot."""
    if state.recent_arrivals[env] > NEGLIGIBLE_ARRIVALS:
        state.recent_arrivals[env] *= RECENCY_DECAY
        for server in range(data.n_servers[index]):
            state.recent_shared_demands[env, server] *= RECENCY_DECAY
            state.recent_exclusive_counts[env, server] *= RECENCY_DECAY
