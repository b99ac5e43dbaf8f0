"""StationVectorEnv with a problem pool."""

import copy
from collections import Counter

import numpy as np
import pytest

from edgegym.pools import sample_pool
from station_gym import StationVectorEnv

OPTIONS = {"n_clients": 12, "max_cycles": 30}


def get_keys(env):
    """A trace's key identifies it."""
    return [trace.key for trace in env.simulator.traces]


def assert_same_steps(actual, expected):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert actual_array.tolist() == expected_array.tolist()


def assert_same_episodes(actual_env, expected_env):
    rng = np.random.default_rng(0)
    while not expected_env.truncated:
        actions = rng.integers(11, size=(expected_env.num_envs, OPTIONS["n_clients"]))
        assert_same_steps(actual_env.step(actions), expected_env.step(actions))
    assert actual_env.truncated
    np.testing.assert_equal(actual_env.state(), expected_env.state())
    assert repr(actual_env.metrics()) == repr(expected_env.metrics())


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("options", [{"departure_rate": 0.1}, {"scenario": "poisson"}])
def test_pooled_env_matches_plain_env_on_the_same_problems(options, device):
    pooled = StationVectorEnv(6, device=device, problem_pool=4, pool_seed=3, **OPTIONS, **options)
    pooled.reset(0)
    first_step = pooled.reset()
    rngs = sample_pool(lambda rng: rng, 3, range(4))
    plain = StationVectorEnv(4, **OPTIONS, **options)
    plain.simulator.reset(copy.deepcopy(rngs))
    rngs_by_key = dict(zip(get_keys(plain), rngs, strict=True))
    plain = StationVectorEnv(6, device=device, **OPTIONS, **options)
    plain.simulator.reset([copy.deepcopy(rngs_by_key[key]) for key in get_keys(pooled)])
    assert_same_steps(first_step, plain.simulator.copy_time_step())
    assert_same_episodes(pooled, plain)


def test_picks_are_uniform_and_depend_on_the_seed_and_the_episode():
    env = StationVectorEnv(1000, problem_pool=5, **OPTIONS)
    env.reset(7)
    keys = get_keys(env)
    assert list(Counter(keys).values()) == pytest.approx([200] * 5, abs=50)
    env.reset()
    assert np.equal(get_keys(env), keys).mean() == pytest.approx(1 / 5, abs=0.05)
    env.reset(8)
    assert get_keys(env)[:-1] == keys[1:]


@pytest.mark.parametrize("device", [None, "cpu"])
def test_refresh_replaces_the_oldest_problems_and_keeps_running_episodes(device):
    env = StationVectorEnv(60, device=device, problem_pool=3, **OPTIONS)
    env.reset(0)
    unrefreshed = copy.deepcopy(env)
    env.refresh_pool(2)
    assert_same_episodes(env, unrefreshed)
    env.reset()
    assert len(set(get_keys(env)) - set(get_keys(unrefreshed))) == 2
    assert env.simulator.data.keys.tolist() == get_keys(env)
    previous_keys = get_keys(env)
    env.refresh_pool()
    env.reset()
    assert set(get_keys(env)).isdisjoint(previous_keys)
    assert env.simulator.data.keys.tolist() == get_keys(env)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"problem_pool": 0}, "problem_pool"),
        ({"problem_pool": 10**6}, "problem_pool"),
        ({"problem_pool": 2, "pool_seed": -1}, "pool_seed"),
        ({"pool_seed": 1}, "pool_seed cannot be used without a problem_pool"),
    ],
)
def test_invalid_pool_options_are_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        StationVectorEnv(**options)


def test_invalid_refresh_is_rejected():
    with pytest.raises(ValueError, match="made with problem_pool"):
        StationVectorEnv().refresh_pool()
    with pytest.raises(ValueError, match="count"):
        StationVectorEnv(problem_pool=2).refresh_pool(3)
