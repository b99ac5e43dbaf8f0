"""The online env's schedule, and server_cost beside a trace's own costs."""

import copy
import itertools

import gymnasium
import numpy as np
import pytest

import agents
from eua_gym import Trace, TraceGenerator
from eua_gym.online import simulator
from eua_gym.online.schedule import compute_server_loads, find_active_intervals
from eua_gym.sb3 import EUAVecEnv
from tests.eua_gym.test_online_env import make_trace
from tests.oracles import online as oracle

ENV_ID = "EUA-Online-v0"


def list_stays(trace, assignments, slot):
    """Follow each (user, server, first slot) until it departs or is out of range, up to slot."""
    stays = []
    for user, server, first_slot in assignments:
        last_end = min(trace.arrivals[user] + trace.durations[user], slot + 1)
        end = first_slot
        while end < last_end and server in oracle.list_covering_servers(trace, user, end):
            end += 1
        stays.append([user, server, first_slot, end])
    return stays


@pytest.mark.parametrize("mobile", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_schedule_follows_the_oracle_at_every_step(seed, mobile, monkeypatch):
    monkeypatch.setattr(simulator, "MIN_RESERVED_STEPS", 1)  # So that the buffer has to grow.
    trace = make_trace(seed, mobile)
    env = gymnasium.make(ENV_ID, trace=trace).unwrapped
    rng = np.random.default_rng(seed)
    assignments = []

    def select_server(slot, user, feasible):
        assert env.schedule.tolist() == list_stays(trace, assignments, slot)
        action = rng.choice(feasible) if feasible and rng.random() < 0.8 else rng.integers(6)
        if action in feasible:
            assignments.append((user, action, slot))
        env.step(action)
        return action

    for _ in range(2):
        assignments.clear()
        env.reset()
        assert env.schedule.shape == (0, 4)
        expected = oracle.run_policy(trace, select_server)
        schedule = env.schedule
        assert schedule.dtype == np.int64
        assert schedule.tolist() == list_stays(trace, assignments, trace.n_slots)
        served_slots = (schedule[:, 3] - schedule[:, 2]).sum()
        assert served_slots / trace.durations.sum() == pytest.approx(expected["allocated"])
    np.testing.assert_array_equal(copy.deepcopy(env).schedule, schedule)


def test_schedule_of_hindsight():
    # Only server 1 covers the whole path, and user 1 is not worth server 2's cost.
    servers = [[0, 0, 10, 1], [10, 0, 30, 1], [500, 0, 10, 1]]
    paths = [[[0, 0, 0], [4, 32, 0]], None]
    trace = Trace([[0, 0, 1], [500, 0, 1]], servers, [0, 1], [5, 2], [0.1, 0.2, 9], paths=paths)
    env = gymnasium.make(ENV_ID, trace=trace)
    agents.run_episode("hindsight", env)
    assert env.unwrapped.schedule.tolist() == [[0, 1, 0, 5]]


@pytest.mark.parametrize("create_envs", [gymnasium.make_vec, EUAVecEnv])
def test_vector_schedules_equal_single_ones_across_resets(create_envs, monkeypatch):
    monkeypatch.setattr(simulator, "MIN_RESERVED_STEPS", 1)
    traces = [make_trace(seed, True) for seed in (0, 2)]
    envs = create_envs(ENV_ID, 2, generator=lambda rng: traces[rng.integers(2)])
    env = gymnasium.make(ENV_ID, trace=traces[0]).unwrapped
    envs.reset()
    for step in range(200):
        envs.step(envs.action_masks().argmax(axis=1))
        if step % 20:
            continue
        for index, schedule in enumerate(envs.get_attr("schedule")):
            env.reset(options={"trace": envs.get_attr("trace")[index]})
            for _ in range(envs.get_attr("simulator")[index].state.decision_count[index]):
                env.step(env.action_masks().argmax())
            np.testing.assert_array_equal(schedule, env.schedule)


@pytest.mark.parametrize("seed", range(3))
def test_loads_and_active_intervals_equal_sums_by_slot(seed):
    trace = make_trace(seed, True)
    users = trace.users.copy()
    users[:, 2:] *= np.random.default_rng(seed).choice([0, 0.1, 0.7], users[:, 2:].shape)
    trace = Trace(users, trace.servers, trace.arrivals, trace.durations, paths=trace.paths)
    env = gymnasium.make(ENV_ID, trace=trace)
    agents.run_episode(lambda observation: observation["action_mask"].argmax(), env)
    schedule = env.unwrapped.schedule
    table = np.zeros((trace.n_servers, trace.n_slots, 1 + trace.n_resources))
    for user, server, first_slot, end_slot in schedule:
        table[server, first_slot:end_slot] += [1, *users[user, 2:]]
    expected = []
    for server, rows in enumerate(table.round(9).tolist()):
        for values, group in itertools.groupby(range(trace.n_slots), rows.__getitem__):
            slots = list(group)
            expected.append([server, slots[0], slots[-1] + 1, *values])
    intervals, user_counts, loads = compute_server_loads(trace, schedule)
    assert np.column_stack([*intervals, user_counts, loads]).tolist() == expected

    active_counts = np.zeros(table.shape[:2])
    for server, first_slot, end_slot in zip(*find_active_intervals(trace, schedule), strict=True):
        active_counts[server, first_slot:end_slot] += 1
    np.testing.assert_array_equal(active_counts, table[..., 0] > 0)


@pytest.mark.parametrize("source", ["trace", "generator", "servers"])
def test_server_cost_beside_own_costs_is_refused(source, tmp_path):
    servers_path = tmp_path / "servers.csv"
    servers_path.write_text(
        "latitude,longitude,radius,cpu,memory,storage,bandwidth,cost\n48.2,16.3,150,9,9,9,9,4\n"
    )
    sources = {
        "trace": make_trace(1, False),
        "generator": TraceGenerator([[0, 0, 9, 5, 5, 5, 5]], 5, server_costs=[4]),
        "servers": servers_path,
    }
    options = {source: sources[source], "server_cost": 2}
    for create in (
        lambda: gymnasium.make(ENV_ID, **options),
        lambda: gymnasium.make_vec(ENV_ID, 2, observation="candidates", **options),
        lambda: EUAVecEnv(ENV_ID, 2, **options),
        lambda: agents.evaluate(["mcf"], ENV_ID, 1, **options),
        lambda: agents.train_policy("mlp", ENV_ID, out=tmp_path / "run", steps=1, **options),
    ):
        with pytest.raises(ValueError, match="server_cost=2 would have no effect"):
            create()


def test_server_cost_beside_the_costs_of_a_later_trace_is_refused():
    trace = make_trace(1, False)
    env = gymnasium.make(ENV_ID, observation="candidates", server_cost=1)
    with pytest.raises(ValueError, match="own server costs"):
        env.reset(options={"trace": trace})
    with pytest.raises(ValueError, match="own server costs"):
        agents.evaluate(["mcf"], ENV_ID, [trace], server_cost=1)
