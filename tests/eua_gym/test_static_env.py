import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env, data_equivalence
from stable_baselines3.common.env_checker import check_env as sb3_check_env

from benchmarks.oracles import eua as oracle
from eua_gym import Instance, score


def sample_legal_action(observation, rng):
    return rng.choice(np.flatnonzero(observation["action_mask"]))


@pytest.mark.filterwarnings("ignore:.*unconventional shape")
@pytest.mark.parametrize("observe_users", [False, True])
def test_checkers(env_id, observe_users):
    env = gymnasium.make(env_id, observe_users=observe_users)
    check_env(env.unwrapped, skip_render_check=observe_users)
    sb3_check_env(env)


@pytest.mark.parametrize("mask", ["feasible", "coverage"])
@pytest.mark.parametrize("order", ["ascending", "arrival"])
@pytest.mark.parametrize("seed", range(4))
def test_whole_episodes_follow_the_oracle(mask, order, seed):
    instance, rng = oracle.make_small_instance(seed), np.random.default_rng(seed)
    options = {"mask": mask, "order": order, "utilization_weight": 0.3, "reward": "dense"}
    env = gymnasium.make("EUA-v0", instance=instance, **options)
    observation, _ = env.reset()
    sizes = instance.users[:, 2:].sum(1) * (order == "ascending")
    allocation, total, illegal = [-1] * 30, 0, 0
    for user in np.argsort(sizes, kind="stable"):
        feasible = oracle.list_feasible_servers(instance, allocation, user)
        legal = [
            *(feasible if mask == "feasible" else oracle.list_covering_servers(instance, user)),
            5,
        ]
        assert np.flatnonzero(observation["action_mask"]).tolist() == legal
        assert observation["user"] == pytest.approx(instance.users[user])
        action = rng.integers(6) if rng.random() < 0.3 else rng.choice(legal)
        allocation[user], illegal = (
            action if action in feasible else -1,
            illegal + (action not in legal),
        )
        observation, reward, terminated, truncated, info = env.step(action)
        total += reward
        assert total == pytest.approx(oracle.compute_reward(instance, allocation, 0.3))
        residual = instance.servers[:, 3:] - oracle.compute_load(instance, allocation)
        assert observation["servers"][:, 3:7] == pytest.approx(residual, abs=1e-5)
        assert observation["servers"][:, 7].tolist() == [j in allocation for j in range(5)]
        assert observation in env.observation_space and info["illegal_actions"] == illegal
    assert terminated and not truncated and observation["action_mask"].tolist() == [0] * 5 + [1]
    assert env.unwrapped.allocation.tolist() == allocation
    assert {**vars(score(instance, allocation, 0.3)), "illegal_actions": illegal} == pytest.approx(
        info
    )


def test_dense_reward_sums_to_the_terminal_one():
    rewards = {}
    for kind in ("dense", "terminal"):
        env, rng = gymnasium.make("EUA-v0", reward=kind), np.random.default_rng(0)
        observation, rewards[kind] = env.reset(seed=1)[0], []
        for _ in range(500):
            observation, reward, *_ = env.step(sample_legal_action(observation, rng))
            rewards[kind].append(reward)
    assert not any(rewards["terminal"][:-1])
    assert sum(rewards["dense"]) == pytest.approx(rewards["terminal"][-1])


@pytest.mark.parametrize(
    "options", [{}, {"reward": "dense", "observe_users": True, "mask": "coverage"}]
)
def test_vector_env_matches_single_envs_across_episodes(options):
    native, looped = (
        gymnasium.make_vec("EUA-v0", 3, mode, n_users=20, **options) for mode in (None, "sync")
    )
    assert type(native).__name__ == "EUAVectorEnv"
    actual, expected = native.reset(seed=5), looped.reset(seed=5)
    rng = np.random.default_rng(0)
    for _ in range(70):
        assert data_equivalence(actual, expected, exact=True)
        actions = (actual[0]["action_mask"] * rng.random((3, 66))).argmax(1)
        actions[0] = rng.integers(66)
        actual, expected = native.step(actions), looped.step(actions)


def test_observations_are_never_changed_later():
    env = gymnasium.make("EUA-v0", observe_users=True)
    first, _ = env.reset(seed=0)
    kept = copy.deepcopy(first)
    second = env.step(first["action_mask"].argmax())[0]
    assert data_equivalence(first, kept, exact=True)
    assert not any(np.shares_memory(first[key], second[key]) for key in first)
    assert second["users"][:, 6].tolist() == [0] + [1] * 499
    assert (second["users"][1, :6] == second["user"]).all()


def test_exact_fits_and_empty_allocation():
    instance = Instance(
        [[0, 0, *[0.1] * 4], [3, 4, *[0.2] * 4], [99, 0, 1, 1, 1, 1]], [[0, 0, 5, *[0.3] * 4]]
    )
    env = gymnasium.make("EUA-v0", instance=instance)
    for actions, expected in (([0, 0, 1], 0.5 * 2 / 3 + 0.5), ([1, 1, 1], 0)):
        env.reset()
        *_, info = [env.step(action) for action in actions][-1]
        assert info["reward"] == pytest.approx(expected) and info["illegal_actions"] == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n_users": -1}, "n_users"),
        ({"n_users": 10**9}, "n_users"),
        ({"n_users": 2.5}, "n_users"),
        ({"server_fraction": 0}, "server_fraction"),
        ({"capacity_mean": np.nan}, "capacity_mean"),
        ({"utilization_weight": 2}, "utilization_weight"),
        ({"reward": "sparse"}, "reward"),
        ({"servers": np.ones((3, 3))}, "shape"),
        ({"servers": np.zeros((3, 7))}, "cover no area"),
        ({"servers": np.ones((3, 7)), "server_fraction": 0.2}, "only with generated servers"),
        ({"users": [[0, 0, 1, np.nan, 1, 1]]}, r"users\[0\] has memory = nan"),
        ({"users": [[0, 0, -1, 1, 1, 1]]}, "cpu = -1"),
        ({"users": np.ones((3, 6)), "n_users": 4}, "3 users were given"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        gymnasium.make("EUA-v0", **options)


def test_bad_steps_change_nothing():
    env = gymnasium.make("EUA-v0", n_users=1).unwrapped
    with pytest.raises(ResetNeeded):
        env.step(0)
    env.reset(seed=0)
    for action in (-1, 66, 1.0, None, [1, 2], "1"):
        with pytest.raises(ValueError, match="outside the action space"):
            env.step(action)
    assert env.step(np.array(65))[2]
    with pytest.raises(ResetNeeded):
        env.step(0)
    vector = gymnasium.make_vec("EUA-v0", 2)
    vector.reset()
    for actions in ([0], [0, 66], [0.0, 1.0], [-1, 0]):
        with pytest.raises(ValueError, match="action"):
            vector.step(actions)


def test_reset_takes_only_an_instance_that_fits():
    env = gymnasium.make("EUA-v0")
    feasible = gymnasium.make("EUA-v0", n_users=7).unwrapped.scenario.sample(3)
    env.reset(options={"instance": feasible})
    for incompatible in (
        oracle.make_small_instance(0),
        Instance(feasible.users * 50, feasible.servers),
    ):
        with pytest.raises(ValueError, match="does not fit"):
            env.reset(options={"instance": incompatible})
    assert env.unwrapped.instance == feasible


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("vector", [False, True])
def test_cloned_env_is_independent(clone, vector):
    env = (
        gymnasium.make_vec("EUA-v0", 2, n_users=9)
        if vector
        else gymnasium.make("EUA-v0", n_users=9)
    )
    observation = env.step(env.reset(seed=0)[0]["action_mask"].argmax(-1))[0]
    clone = clone(env)
    for _ in range(8):
        action = observation["action_mask"].argmax(-1)
        outcome = env.step(action)
        assert data_equivalence(outcome, clone.step(action), exact=True)
        observation = outcome[0]
    assert data_equivalence(env.reset(), clone.reset(), exact=True)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_subprocess_workers(context):
    envs = gymnasium.make_vec("eua_gym:EUA-v0", 2, "async", {"context": context})
    native = gymnasium.make_vec("EUA-v0", 2)
    assert data_equivalence(envs.reset(seed=0), native.reset(seed=0))
    assert data_equivalence(envs.step([0, 65]), native.step([0, 65]))
    envs.close()


@pytest.mark.filterwarnings("ignore:.*non-interactive")
def test_rendering_shows_the_steps():
    env = gymnasium.make("EUA-v0", render_mode="rgb_array", n_users=20)
    observation, _ = env.reset(seed=0)
    before = env.render()
    env.step(observation["action_mask"].argmax())
    assert (
        before.dtype == np.uint8
        and before.shape == (640, 900, 3)
        and (before != env.render()).any()
    )
    human = gymnasium.make("EUA-v0", render_mode="human", n_users=20)
    human.reset(seed=0)
    assert pickle.loads(pickle.dumps(human)).render() is None
    human.close()


@pytest.mark.parametrize("mode", list(gymnasium.vector.AutoresetMode))
def test_autoreset_modes_match_gymnasiums_sync_vector_env(mode):
    native = gymnasium.make_vec("EUA-v0", 3, n_users=4, autoreset_mode=mode)
    reference = gymnasium.make_vec("EUA-v0", 3, "sync", {"autoreset_mode": mode}, n_users=4)
    assert native.metadata["autoreset_mode"] == mode
    observations, _ = native.reset(seed=1)
    reference.reset(seed=1)
    for _ in range(11):
        actions = observations["action_mask"].argmax(axis=1)
        *actual, actual_infos = native.step(actions)
        *expected, expected_infos = reference.step(actions)
        np.testing.assert_equal(actual, expected)
        assert actual_infos.keys() == expected_infos.keys()
        observations, terminated = actual[0], actual[2]
        if "final_obs" in expected_infos:
            np.testing.assert_equal(*(list(i["final_obs"]) for i in (actual_infos, expected_infos)))
            np.testing.assert_equal(actual_infos["final_info"], expected_infos["final_info"])
        if terminated.any() and mode == gymnasium.vector.AutoresetMode.DISABLED:
            with pytest.raises(gymnasium.error.ResetNeeded, match="have ended"):
                native.step(actions)
            observations, _ = native.reset(options={"reset_mask": terminated})
            reference.reset(options={"reset_mask": terminated})
