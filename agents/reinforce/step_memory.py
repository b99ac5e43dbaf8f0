"""Estimates the memory of a training step from one episode, before any of it is allocated."""

import numpy as np

from agents.training.memory import get_memory_limit
from eua_gym.protocols import Problem, RolloutConfig
from eua_gym.simulator import Simulator

GIGABYTE = 1e9
BASE_BYTES = 0.8 * GIGABYTE  # Python, torch and the compiled kernels.
# A decision's action, env index, probability, advantage and shuffled index, with their temporaries.
BOOKKEEPING_BYTES = 128
INDEX_BYTES = 4  # Per candidate row, used or not.
STATE_COPIES = 4  # Local credit derives three more tables from the state's largest array.


def estimate_episode_bytes(prototype: Simulator, problem: Problem, record_credit: bool) -> int:
    """Return the memory of one episode with random actions: its state and its decisions."""
    rollout = RolloutConfig(skip_forced_steps=True, record_credit=record_credit)
    simulator = prototype.replicate(1, rollout=rollout)
    simulator.reset([problem])
    state = simulator.state
    rng = np.random.default_rng(0)
    decision_count = 0
    used_row_count = 0
    while not state.terminated[0]:
        decision_count += 1
        used_row_count += int(state.candidate_count[0])
        (legal_actions,) = state.action_mask[0].nonzero()
        state.actions[0] = legal_actions[int(rng.random() * len(legal_actions))]
        simulator.launch_step()

    fields = {name: getattr(state, name) for name in simulator.credit_fields} | simulator.buffers
    fields.pop("candidates", None)
    decision_bytes = BOOKKEEPING_BYTES + sum(array.nbytes for array in fields.values())
    candidate_bytes = 0
    if "candidates" in simulator.buffers:
        (rows,) = simulator.buffers["candidates"]
        decision_bytes += INDEX_BYTES * len(rows)
        candidate_bytes = used_row_count * rows[0].nbytes
    state_bytes = STATE_COPIES * sum(array.nbytes for array in state)
    return state_bytes + decision_count * decision_bytes + candidate_bytes


def check_step_memory(episode_bytes: int, episode_count: int) -> None:
    """Raise ValueError if a step of episode_count episodes exceeds this process's memory."""
    limit = get_memory_limit()
    required_bytes = BASE_BYTES + episode_count * episode_bytes
    if required_bytes > limit:
        max_count = int(max(limit - BASE_BYTES, 0) // episode_bytes)
        raise ValueError(
            f"a step of {episode_count:,} episodes requires about {required_bytes / GIGABYTE:,.1f} "
            f"GB, and this process has {limit / GIGABYTE:,.1f} GB, which holds {max_count:,}: "
            "lower --batch-size or --samples (batch_size and samples in Python), whose product is "
            "the number of episodes, or train on traces with fewer sessions"
        )
