"""Local credit against hand-worked values."""

import gymnasium
import numpy as np
import pytest

from eua_gym import Instance, LinearObjective, Trace, UtilizationObjective
from eua_gym.protocols import RolloutConfig

# Servers 0 and 1 overlap, and both cover user 0. Server 2 is far from them.
SERVERS = [[0, 0, 100, 10], [150, 0, 100, 20], [1000, 0, 100, 5]]
USERS = [[60, 0, 2], [180, 0, 3], [1000, 40, 4]]


def play_episodes(env, problem, episodes):
    rollout = RolloutConfig(samples=len(episodes), record_credit=True)
    simulator = env.unwrapped.simulator.replicate(len(episodes), rollout=rollout)
    simulator.reset([problem])
    for actions in np.transpose(episodes):
        simulator.state.actions[:] = actions
        simulator.step()
    assert simulator.state.terminated.all()
    return simulator


def test_static_credit_sums_the_nearby_servers():
    instance = Instance(USERS, SERVERS, [0.5, 0.25, 0.125])
    objective = LinearObjective(user_value=2, distance_cost=0.01)
    env = gymnasium.make("EUA-v0", instance=instance, objective=objective)
    simulator = play_episodes(env, instance, [[0, 1, 2], [1, 1, 3]])
    near = [(2 - 0.5 - 0.6) + (2 - 0.25 - 0.3), (2 - 0.25 - 0.9) + (2 - 0.3)]
    far = [2 - 0.125 - 0.4, 0]
    expected = np.array([[near[0], near[0], far[0]], [near[1], near[1], far[1]]]) / 3
    assert simulator.compute_local_returns(1.0)[0] == pytest.approx(expected)
    assert simulator.compute_returns() == pytest.approx(np.add(near, far) / 3)


def test_static_credit_is_the_reward_if_all_servers_are_near():
    instance = Instance(USERS[:2], SERVERS[:2])
    env = gymnasium.make("EUA-v0", instance=instance, objective=UtilizationObjective(0.4))
    simulator = play_episodes(env, instance, [[0, 1], [1, 1]])
    rewards = [0.6 + 0.4 * 5 / 30, 0.6 + 0.4 * 5 / 20]
    expected = np.column_stack([rewards, rewards])
    assert simulator.compute_local_returns(1.0)[0] == pytest.approx(expected)


def play_trace(**costs):
    """Users 0 and 2 are present in slots 0 and 1, and user 1 in slot 1: five user-slots."""
    trace = Trace(USERS, SERVERS, [0, 1, 0], [2, 1, 2], [0.5, 0.25, 0.125])
    env = gymnasium.make("EUA-Online-v0", trace=trace, observation="candidates", **costs)
    return play_episodes(env, trace, [[0, 0, 0]])  # Each user goes to its nearest server.


def test_online_credit_by_slot_and_server():
    simulator = play_trace(user_value=2, distance_cost=0.01, rejection_cost=7)
    slot_values = np.array([2 - 0.5 - 0.6, 2 - 0.25 - 0.3, 2 - 0.125 - 0.4])
    # A served arrival also earns its server the rejection cost that it avoids.
    first_slot = np.array([slot_values[0] + 7, 0, slot_values[2] + 7]) / 5
    second_slot = (slot_values + np.array([0, 7, 0])) / 5
    assert simulator.state.server_rewards[0] == pytest.approx(np.array([first_slot, second_slot]))
    score = (first_slot + second_slot).sum() - 3 * 7 / 5
    assert simulator.compute_returns() == pytest.approx([score])

    table = simulator.compute_local_returns(0.5)[0]
    returns = first_slot + 0.5 * second_slot
    near = returns[0] + returns[1]
    assert table[0, :3] == pytest.approx([near, near, returns[2]])
    decisions = {
        "env_indices": np.array([0, 0]),
        "slot": np.array([0, 1]),
        "candidate_servers": np.array([[0, 2, 1], [2, 0, 0]]),
        "action_mask": np.array([[1, 1, 0, 1], [1, 0, 0, 1]], bool),
    }
    expected = [(near + returns[2]) / 2, second_slot[2]]
    assert simulator.gather_credit(table, decisions) == pytest.approx(expected)


def test_online_utilization_credit_sums_to_zero():
    plain = play_trace().state.server_rewards[0]
    shares = play_trace(utilization_weight=0.8).state.server_rewards[0] - plain
    # In slot 0, servers 0 and 2 serve 6 of their 15 units: (load − 0.4 × capacity) / 15.
    assert shares[0] == pytest.approx(0.8 / 2 * np.array([2 - 4, 0, 4 - 2]) / 15, abs=1e-7)
    assert shares.sum(axis=1) == pytest.approx([0, 0], abs=1e-7)


def test_online_credit_can_be_discounted_by_the_mean_stay():
    simulator = play_trace()
    expected = simulator.compute_local_returns(np.exp(-1 / (3 * 5 / 3)))  # The mean stay is 5 / 3.
    assert simulator.compute_local_returns(0.5, discount_durations=3) == pytest.approx(expected)


def test_online_credit_is_independent_of_the_overlap_chunks(monkeypatch):
    env = gymnasium.make("EUA-Online-v0", n_users=30, n_slots=5, observation="candidates")
    prototype = env.unwrapped.simulator
    simulator = prototype.replicate(3, rollout=RolloutConfig(record_credit=True))
    simulator.reset([prototype.scenario.sample(seed) for seed in range(3)])
    while not simulator.state.terminated.all():
        simulator.state.actions[:] = 0
        simulator.step()
    expected = simulator.compute_local_returns(0.9)
    assert expected.any(axis=(1, 2)).all()
    monkeypatch.setattr("eua_gym.online.simulator.MAX_OVERLAP_CHUNK_PAIRS", 1)
    np.testing.assert_array_equal(simulator.compute_local_returns(0.9), expected)
