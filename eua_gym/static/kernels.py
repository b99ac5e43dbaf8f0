"""The static problem's step. It allocates nothing, and compiles for the CPU and for CUDA.

In every function, env indexes state and index indexes data. There is one kernel per observation,
so that a first call compiles only the one in use.
"""

from edgegym.jit import get_thread_count, get_thread_index, inline, jit_without_allocation, prefetch
from eua_gym.core.actions import RESET, SKIP, decode_action, is_legal_action
from eua_gym.core.rules import CLOUD
from eua_gym.static import dynamics, observation
from eua_gym.static.state import InfoField, StaticData, StaticSettings, StaticState

# How many envs ahead each level of a user's data is prefetched. A level needs the one before it.
USER_LOOKAHEAD = 3
PAIR_LOOKAHEAD = 2
SERVER_LOOKAHEAD = 1
TYPICAL_PAIR_COUNT = 3  # Per user.


@inline
def _apply_action(
    data: StaticData, state: StaticState, settings: StaticSettings, env: int, index: int
) -> bool:
    """Apply state.actions[env]. Return whether the observation is out of date."""
    action = state.actions[env]
    state.rewards[env] = 0.0
    if action == RESET:
        dynamics.reset_episode(data, state, env, index)
        return True
    if action == SKIP or state.terminated[env]:
        return False
    mask = state.action_mask[env]
    state.illegal_actions[env] += not is_legal_action(mask, action)
    server = decode_action(mask, state.candidate_servers[env], settings.observe_candidates, action)
    previous_return = state.info[env, InfoField.REWARD]
    dynamics.allocate_user(data, state, env, index, server)
    if settings.dense_reward:
        state.rewards[env] = state.info[env, InfoField.REWARD] - previous_return
    elif state.terminated[env]:
        state.rewards[env] = state.info[env, InfoField.REWARD]
    return True


@inline
def _prefetch_envs(
    data: StaticData, state: StaticState, settings: StaticSettings, first: int, end: int
) -> None:
    """Prefetch what the steps of the envs after `first` will read."""
    if end - first <= USER_LOOKAHEAD or settings.samples > 1 or get_thread_count() > 1:
        return
    env = first + USER_LOOKAHEAD
    index = state.problem_index[env]
    user = state.step_index[env]
    prefetch(data.indptr[index], user + 1)
    prefetch(data.user_values[index], user + 1)
    prefetch(data.demands[index], user + 1)
    prefetch(state.allocation[env], user)
    if not settings.observe_candidates:
        prefetch(data.positions[index], user + 1)

    env = first + PAIR_LOOKAHEAD
    index = state.problem_index[env]
    next_pair = data.indptr[index, state.step_index[env]] + TYPICAL_PAIR_COUNT
    prefetch(data.server_indices[index], next_pair + 1)
    if settings.observe_candidates:
        prefetch(data.pair_features[index], next_pair)
        prefetch(data.pair_features[index], next_pair + TYPICAL_PAIR_COUNT - 1)

    env = first + SERVER_LOOKAHEAD
    index = state.problem_index[env]
    user = state.step_index[env]
    if user + 1 < data.n_users[index]:
        for pair in range(data.indptr[index, user], data.indptr[index, user + 2]):
            server = data.server_indices[index, pair]
            prefetch(state.load[env], server)
            prefetch(data.capacities[index], server)
            prefetch(state.user_counts[env], server)
            if settings.observe_candidates:
                prefetch(data.servers[index], server)
                prefetch(data.server_sizes[index], server)
            else:
                prefetch(state.servers[env], server)


@jit_without_allocation
def step_with_servers(
    first: int, end: int, data: StaticData, state: StaticState, settings: StaticSettings
) -> None:
    for env in range(first + get_thread_index(), end, get_thread_count()):
        _prefetch_envs(data, state, settings, env, end)
        index = state.problem_index[env]
        if _apply_action(data, state, settings, env, index):
            if state.actions[env] == RESET:
                observation.reset_server_observation(data, state, settings, env, index)
            observation.observe_servers(data, state, settings, env, index)


@jit_without_allocation
def step_with_candidates(
    first: int, end: int, data: StaticData, state: StaticState, settings: StaticSettings
) -> None:
    for env in range(first + get_thread_index(), end, get_thread_count()):
        _prefetch_envs(data, state, settings, env, end)
        index = state.problem_index[env]
        if not _apply_action(data, state, settings, env, index):
            continue
        while True:
            legal_count = observation.select_candidates(data, state, settings, env, index)
            if legal_count > 1 or settings.skip_forced_steps == 0 or state.terminated[env]:
                break
            server = CLOUD
            if state.action_mask[env, 0]:
                server = data.server_indices[index, state.candidate_pairs[env, 0]]
            dynamics.allocate_user(data, state, env, index, server)
        observation.observe_candidates(data, state, settings, env, index)
