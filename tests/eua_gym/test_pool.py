"""Vector envs with a problem pool, against single envs on the same problems."""

import pickle
from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode

from eua_gym import Instance, Trace
from eua_gym.sb3 import EUAVecEnv

ENV_COUNT = 3


def sample_instance(rng):
    """The numbers of users and servers vary. Some instances have a further resource."""
    n_users = rng.integers(2, 7)
    n_servers = rng.integers(2, 5)
    n_resources = 1 + (rng.random() < 0.25)
    demands = rng.uniform(1, 4, (n_users, n_resources))
    users = np.column_stack([rng.uniform(0, 200, (n_users, 2)), demands])
    sites = rng.uniform(0, 200, (n_servers, 2))
    servers = np.column_stack([sites, np.tile([150] + [6] * n_resources, (n_servers, 1))])
    return Instance(users, servers)


def sample_trace(rng):
    instance = sample_instance(rng)
    slots = rng.integers(1, 5, (2, instance.n_users))
    return Trace(instance.users, instance.servers, *slots, user_features=instance.demands[:, :1])


def count_served(instance, allocation, previous=None):
    return float((allocation >= 0).sum() ** 2 + 1)


CASES = {
    "static": ("EUA-v0", "instance", {"generator": sample_instance}),
    "static function": (
        "EUA-v0",
        "instance",
        {"generator": sample_instance, "objective": count_served, "reward": "dense"},
    ),
    "online": ("EUA-Online-v0", "trace", {"generator": sample_trace}),
    "online function": (
        "EUA-Online-v0",
        "trace",
        {"generator": sample_trace, "objective": count_served},
    ),
}


def make_pooled_envs(num_envs=ENV_COUNT, problem_pool=4, **options):
    options = {"generator": sample_instance, "observation": "candidates"} | options
    return gymnasium.make_vec("EUA-v0", num_envs, problem_pool=problem_pool, **options)


def assert_same_observation(rows, env_index, expected):
    np.testing.assert_equal({key: np.asarray(rows[key][env_index]) for key in rows}, expected)


def list_positions(envs):
    """A first user's x identifies an instance."""
    return [instance.users[0, 0] for instance in envs.instances]


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("case", CASES)
def test_pooled_env_matches_single_envs_across_resets_and_refreshes(case, mode, device):
    env_id, problem_name, options = CASES[case]
    options = options | {"observation": "candidates", "max_episode_steps": 5}
    envs = gymnasium.make_vec(
        env_id,
        ENV_COUNT,
        problem_pool=4,
        pool_seed=4,
        autoreset_mode=mode,
        device=device,
        **options,
    )
    singles = [gymnasium.make(env_id, **options) for _ in range(ENV_COUNT)]

    def reset_single(index, observations):
        problem = envs.get_attr(problem_name)[index]
        expected, _ = singles[index].reset(options={problem_name: problem})
        assert_same_observation(observations, index, expected)

    observations, _ = envs.reset(seed=0)
    assert envs.simulator.sizes["R"] == 1
    for index in range(ENV_COUNT):
        reset_single(index, observations)
    rng = np.random.default_rng(0)
    has_ended = np.zeros(ENV_COUNT, bool)
    end_counts = Counter()
    for step in range(60):
        if step % 7 == 6:
            envs.refresh_pool(3)
        mask = np.asarray(observations["action_mask"])
        actions = (mask * rng.random(mask.shape)).argmax(1)
        observations, rewards, terminated, truncated, infos = envs.step(actions)
        for index, single in enumerate(singles):
            actual = (float(rewards[index]), bool(terminated[index]), bool(truncated[index]))
            if has_ended[index] and mode == AutoresetMode.NEXT_STEP:
                assert actual == (0, False, False)
                reset_single(index, observations)
                continue
            expected, *outcome, info = single.step(actions[index])
            assert actual == tuple(outcome)
            end_counts[actual[1:]] += 1
            if any(actual[1:]) and mode == AutoresetMode.SAME_STEP:
                assert infos["_final_obs"][index]
                final_observation = infos["final_obs"][index]
                assert len(infos["final_obs"][infos["_final_obs"]]) == infos["_final_obs"].sum()
                np.testing.assert_equal(
                    {key: np.asarray(value) for key, value in final_observation.items()}, expected
                )
                assert infos["final_info"]["reward"][index] == info["reward"]
                reset_single(index, observations)
            else:
                assert_same_observation(observations, index, expected)
                assert infos["reward"][index] == info["reward"]
        has_ended = np.asarray(terminated | truncated)
        if has_ended.any() and mode == AutoresetMode.DISABLED:
            observations, _ = envs.reset(options={"reset_mask": terminated | truncated})
            for index in np.flatnonzero(has_ended):
                reset_single(index, observations)
    assert envs.simulator.sizes["R"] == 2
    assert end_counts[True, False] > 0
    assert end_counts[False, True] > 0


def test_pool_is_sampled_once_and_picked_uniformly():
    samples = []

    def record_sample(rng):
        samples.append(sample_instance(rng))
        return samples[-1]

    envs = make_pooled_envs(2000, generator=record_sample)
    sample_count = len(samples)
    envs.reset(seed=0)
    first_positions = list_positions(envs)
    envs.reset()
    assert len(samples) == sample_count
    pair_counts = Counter(zip(first_positions, list_positions(envs), strict=True))
    assert len(pair_counts) == 4 * 4
    assert all(abs(count - 125) < 45 for count in pair_counts.values())  # 4 standard deviations


def test_seeds_determine_the_pool_and_the_picks():
    envs = make_pooled_envs(40)
    envs.reset(seed=0)
    expected = list_positions(envs)
    envs.reset(seed=1)
    assert list_positions(envs)[:-1] == expected[1:]
    envs.reset(seed=0)
    assert list_positions(envs) == expected
    other_envs = make_pooled_envs(40, pool_seed=1)
    other_envs.reset(seed=0)
    assert set(list_positions(other_envs)).isdisjoint(expected)
    assert {envs.scenario.sample(seed).users[0, 0] for seed in range(4)}.isdisjoint(expected)


def test_refresh_replaces_the_oldest_problems_and_reuses_their_rows():
    envs = make_pooled_envs(200)
    envs.reset(seed=0)
    seen_positions = set(list_positions(envs))
    for _ in range(5):
        running_positions = list_positions(envs)
        envs.refresh_pool(3)
        assert list_positions(envs) == running_positions
        envs.reset()
        positions = set(list_positions(envs))
        assert len(positions) == 4
        assert len(positions - seen_positions) == 3
        seen_positions |= positions
    assert len(envs.simulator.problems) == 4 + 3


def test_pickled_env_continues_identically():
    envs = make_pooled_envs()
    envs.reset(seed=0)
    actions = np.zeros(ENV_COUNT, int)
    envs.step(actions)
    copy = pickle.loads(pickle.dumps(envs))
    for _ in range(20):
        np.testing.assert_equal(copy.step(actions), envs.step(actions))


def test_sb3_env_takes_a_pool():
    envs = EUAVecEnv("EUA-v0", 50, problem_pool=2, n_users=3)
    envs.reset()
    for _ in range(6):
        _, _, has_ended, infos = envs.step(np.zeros(50, int))
    assert has_ended.all()
    assert "terminal_observation" in infos[0]
    positions = set(list_positions(envs.native))
    assert len(positions) == 2
    envs.refresh_pool()
    envs.reset()
    assert positions.isdisjoint(list_positions(envs.native))
    with pytest.raises(AttributeError, match="share one pool"):
        envs.env_method("refresh_pool")
    with pytest.raises(AttributeError, match="cannot be set on a running env"):
        envs.set_attr("pool_seed", 1)


def test_pooled_env_requires_resets():
    envs = make_pooled_envs(max_episode_steps=1, autoreset_mode=AutoresetMode.DISABLED)
    actions = np.zeros(ENV_COUNT, int)
    with pytest.raises(ResetNeeded, match="no episode yet"):
        envs.step(actions)
    envs.reset(seed=0)
    envs.step(actions)
    with pytest.raises(ResetNeeded, match=r"envs \[0, 1, 2\] have ended"):
        envs.step(actions)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: make_pooled_envs(problem_pool=0), "problem_pool must be an integer from 1"),
        (lambda: gymnasium.make_vec("EUA-v0", 2, problem_pool=10**6), "problem_pool=1,000,000"),
        (lambda: gymnasium.make_vec("EUA-v0", 2, pool_seed=1), "without a problem_pool"),
        (lambda: gymnasium.make_vec("EUA-v0", 2).refresh_pool(), "requires an env that was made"),
        (lambda: make_pooled_envs().refresh_pool(5), "count must be an integer from 1 to 4"),
        (lambda: make_pooled_envs().reset(options={"instance": 0}), "no option 'instance'"),
    ],
)
def test_invalid_use_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
