"""Converts between servers and the actions of a NumPy simulator's first env."""

import numpy as np

from eua_gym.core import rules
from eua_gym.core.actions import decode_action
from eua_gym.core.instance import CAPACITY_OFFSET, DEMAND_OFFSET
from eua_gym.simulator import Simulator


def decode_server(simulator: Simulator, action: int) -> int:
    """Return the server of an action in the current step; -1 is the cloud."""
    state = simulator.state
    has_candidates = simulator.observation_config.has_candidates
    mask = state.action_mask[0]
    return int(decode_action(mask, state.candidate_servers[0], has_candidates, action))


def is_server_omitted(simulator: Simulator, server: int) -> bool:
    """Return whether a covering server has room, and only max_candidates denies it a row."""
    state = simulator.state
    if server == rules.CLOUD or not simulator.observation_config.has_candidates:
        return False
    is_last_row_legal = state.action_mask[0, -2]
    if not is_last_row_legal or server in state.candidate_servers[0]:
        return False
    problem = simulator.get_problem(0)
    demand = problem.users[simulator.get_decision(0).user, DEMAND_OFFSET:]
    amounts = state.load[0, server, : len(demand)] + demand
    return bool(
        np.all(rules.is_within_capacity(amounts, problem.servers[server, CAPACITY_OFFSET:]))
    )


def encode_server(simulator: Simulator, server: int) -> int:
    """Return the action for a covering server or the cloud in the current step.

    An omitted server first replaces that of the last candidate row.
    """
    cloud_action = simulator.action_count - 1
    if server == rules.CLOUD:
        return cloud_action
    if not simulator.observation_config.has_candidates:
        return server
    if is_server_omitted(simulator, server):
        simulator.state.candidate_servers[0, -1] = server
    rows = np.flatnonzero(simulator.get_candidate_servers(0) == server)
    return int(rows[0]) if len(rows) else cloud_action
