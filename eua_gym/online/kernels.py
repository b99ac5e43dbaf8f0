"""The online problem's step. It allocates nothing, and compiles for the CPU and for CUDA.

In every function, env indexes state and index indexes data. There is one kernel per observation,
so that a first call compiles only the one in use.
"""

from edgegym.jit import get_thread_count, get_thread_index, inline, jit_without_allocation
from eua_gym.core.actions import RESET, SKIP, decode_action, is_legal_action
from eua_gym.core.rules import CLOUD
from eua_gym.core.server_table import reset_server_table
from eua_gym.online import dynamics, observation
from eua_gym.online.state import InfoField, OnlineData, OnlineSettings, OnlineState


@inline
def _read_action(state: OnlineState, settings: OnlineSettings, env: int) -> int:
    """Return the server of state.actions[env], and count a masked action."""
    action = state.actions[env]
    mask = state.action_mask[env]
    state.illegal_actions[env] += not is_legal_action(mask, action)
    return decode_action(mask, state.candidate_servers[env], settings.observe_candidates, action)


@jit_without_allocation
def step_with_servers(
    first: int, end: int, data: OnlineData, state: OnlineState, settings: OnlineSettings
) -> None:
    for env in range(first + get_thread_index(), end, get_thread_count()):
        index = state.problem_index[env]
        action = state.actions[env]
        state.rewards[env] = 0.0
        if action == RESET:
            dynamics.reset_episode(data, state, env, index)
            reset_server_table(state.servers[env], data.servers[index], data.capacities[index])
            for server in range(state.servers.shape[1]):
                state.action_mask[env, server] = 0
        elif action == SKIP or state.terminated[env]:
            continue
        previous_return = state.info[env, InfoField.REWARD]
        if action != RESET:
            server = _read_action(state, settings, env)
            for entry in range(state.covering_count[env]):
                state.action_mask[env, state.covering_servers[env, entry]] = 0
            dynamics.apply_decision(data, state, settings, env, index, server)
        dynamics.advance_to_decision(data, state, settings, env, index)
        state.rewards[env] = state.info[env, InfoField.REWARD] - previous_return
        observation.observe_servers(data, state, settings, env, index)


@jit_without_allocation
def step_with_candidates(
    first: int, end: int, data: OnlineData, state: OnlineState, settings: OnlineSettings
) -> None:
    for env in range(first + get_thread_index(), end, get_thread_count()):
        index = state.problem_index[env]
        action = state.actions[env]
        state.rewards[env] = 0.0
        if action == RESET:
            dynamics.reset_episode(data, state, env, index)
        elif action == SKIP or state.terminated[env]:
            continue
        previous_return = state.info[env, InfoField.REWARD]
        has_decision = action != RESET
        server = _read_action(state, settings, env) if has_decision else CLOUD
        while True:
            if has_decision:
                dynamics.apply_decision(data, state, settings, env, index, server)
            dynamics.advance_to_decision(data, state, settings, env, index)
            legal_count = observation.select_candidates(data, state, settings, env, index)
            if legal_count > 1 or settings.skip_forced_steps == 0 or state.terminated[env]:
                break
            server = state.candidate_servers[env, 0] if state.action_mask[env, 0] else CLOUD
            has_decision = True
        state.rewards[env] = state.info[env, InfoField.REWARD] - previous_return
        observation.observe_candidates(data, state, settings, env, index)
