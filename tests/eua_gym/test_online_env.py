import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from stable_baselines3.common.env_checker import check_env as sb3_check_env

from benchmarks.oracles.eua import make_small_instance
from eua_gym import Trace
from tests.oracles import online as oracle

IDS = ["EUA-Online-v0", "EUA-Mobile-v0"]
SHORT = {"n_users": 40, "n_slots": 15}


def make_trace(seed, mobile, n_users=30, n_servers=5):
    """Unsorted rows, empty slots, uncovered users, and some users without a path."""
    instance, rng = make_small_instance(seed, n_users, n_servers, 9, 3), np.random.default_rng(seed)
    arrivals, durations = 2 * rng.integers(1, 12, n_users), rng.integers(1, 9, n_users)
    paths = [
        np.c_[arrival + np.array([-0.5, duration / 3, duration]), rng.uniform(-150, 450, (3, 2))]
        if rng.random() < 0.8
        else None
        for arrival, duration in zip(arrivals, durations, strict=True)
    ]
    costs = rng.uniform(0, 2, n_servers) if seed % 2 else None
    return Trace(
        instance.users,
        instance.servers,
        arrivals,
        durations,
        costs,
        paths=paths if mobile else None,
    )


@pytest.mark.filterwarnings("ignore:.*unconventional shape")
@pytest.mark.parametrize("observation", ["servers", "candidates"])
@pytest.mark.parametrize("online_id", IDS)
def test_checkers(online_id, observation):
    env = gymnasium.make(online_id, observation=observation, observe_duration=True, **SHORT)
    check_env(env.unwrapped, skip_render_check=observation == "servers")
    sb3_check_env(env)


@pytest.mark.parametrize("observation", ["servers", "candidates"])
@pytest.mark.parametrize("mobile", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_episode_follows_the_oracle(observation, mobile, seed):
    trace, rng, costs = (
        make_trace(seed, mobile),
        np.random.default_rng(0),
        {"server_cost": 0.5, "distance_cost": 0.01},
    )
    if seed == 4:
        trace = gymnasium.make(IDS[mobile], server_fraction=0.1, **SHORT).unwrapped.scenario.sample(
            0
        )
    if trace.server_costs is not None:
        del costs["server_cost"]
    env = gymnasium.make(IDS[0], trace=trace, observation=observation, **costs).unwrapped
    history = [(env.reset()[0], 0, False)]

    def select_server(slot, user, feasible):
        current, mask = history[-1][0], history[-1][0]["action_mask"]
        servers = np.append(
            env.candidate_servers if observation == "candidates" else range(trace.n_servers), -1
        )
        assert (env.slot, env.current_user) == (slot, user) and current in env.observation_space
        assert sorted(servers[mask > 0]) == [-1, *feasible]
        if observation == "servers":
            position, previous = (
                np.array(oracle.get_position(trace, user, t)) for t in (slot, slot - 1)
            )
            assert [*current["user"][:2], *current["velocity"]] == pytest.approx(
                [*position, *(position - previous)], abs=1e-3
            )
        action = rng.integers(len(mask)) if rng.random() < 0.2 else mask.argmax()
        history.append(env.step(action))
        if env.slot == slot or not mobile:  # In a later slot the user may have left the range.
            assert env.allocation[user] == (servers[action] if mask[action] else -1)
        return servers[action]

    expected = oracle.run_policy(trace, select_server, **costs)
    assert history[-1][2] and {name: history[-1][4][name] for name in expected} == pytest.approx(
        expected
    )
    assert sum(step[1] for step in history) == pytest.approx(expected["reward"])


@pytest.mark.parametrize("observation", ["servers", "candidates"])
def test_observations_do_not_depend_on_the_future(observation):
    def record_until(trace, slot):
        env = gymnasium.make(IDS[0], trace=trace, observation=observation).unwrapped
        history = [env.reset()[0]]
        while env.slot < slot:
            history.append(env.step(history[-1]["action_mask"].argmax())[0])
        return history[:-1]

    trace, cut = make_trace(0, True), 12
    is_later, paths = trace.arrivals >= cut, []
    durations = trace.durations + 40 * (trace.arrivals + trace.durations > cut)
    for user in range(trace.n_users):
        positions = [oracle.get_position(trace, user, slot) for slot in range(90)]
        paths.append(np.c_[range(90), positions + 70.0 * (np.arange(90) >= cut)[:, None]])
    users = trace.users * np.where(is_later, 3, 1)[:, None]
    changed = Trace(users, trace.servers, trace.arrivals + 5 * is_later, durations, paths=paths)
    expected = record_until(trace, cut)
    assert len(expected) > 15 and data_equivalence(record_until(changed, cut), expected)


@pytest.mark.parametrize("observation", ["servers", "candidates"])
@pytest.mark.parametrize("online_id", IDS)
def test_vector_env_matches_single_envs_across_episodes(online_id, observation):
    native, looped = (
        gymnasium.make_vec(online_id, 3, mode, observation=observation, **SHORT)
        for mode in (None, "sync")
    )
    actual, expected = native.reset(seed=5), looped.reset(seed=5)
    for step in range(200):
        assert data_equivalence(actual, expected, exact=True)
        actions = actual[0]["action_mask"].argmax(1)
        actual, expected = native.step(actions), looped.step(actions)
        native = copy.deepcopy(native) if step == 9 else native


def test_default_trace_has_the_documented_distribution():
    trace = gymnasium.make("EUA-Mobile-v0").unwrapped.scenario.sample(0)
    assert (trace.n_users, trace.n_slots, (trace.arrivals + trace.durations).max()) == (
        2000,
        240,
        240,
    )
    assert np.mean(trace.arrivals < 120) == pytest.approx(0.5 + 0.6 / np.pi, abs=0.03)
    assert np.median(trace.durations[trace.arrivals < 120]) == pytest.approx(60 * np.log(2), abs=4)
    legs = np.concatenate([np.diff(trace.get_path(user), axis=0)[:2] for user in range(2000)])
    speeds = np.hypot(legs[:, 1], legs[:, 2]) / legs[:, 0]
    assert np.percentile(speeds, [1, 99]) == pytest.approx([7, 21], abs=0.4)


def test_trace_survives_saving_and_pickling(tmp_path):
    trace = make_trace(1, True)
    trace.save(tmp_path / "trace.npz")
    assert (
        Trace.load(tmp_path / "trace.npz")
        == trace
        == pickle.loads(pickle.dumps(trace))
        != make_trace(1, False)
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"durations": [0]}, r"durations\[0\] must be a number from 1"),
        ({"arrivals": [np.nan]}, r"arrivals\[0\] .* got nan"),
        ({"arrivals": [0.5]}, "integer"),
        ({"paths": [[[2, 0, 0], [3, 1, 1]]]}, r"paths\[0\] spans slots 2 to 3; it must span"),
        ({"paths": [[[5, 0, 0], [2, 1, 1]]]}, "ascending"),
        ({"paths": [[[2, 0, 0], [5, np.nan, 1]]]}, "finite"),
    ],
)
def test_bad_traces(changes, message):
    with pytest.raises(ValueError, match=message):
        Trace([[0, 0, 1]], [[0, 0, 1, 1]], **{"arrivals": [2], "durations": [3]} | changes)
