"""Generators, objectives and the candidate observation, through the static env."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence

from benchmarks.oracles import eua as oracle
from eua_gym import CandidateField, Instance, LinearObjective, RandomCityGenerator, Scenario


def sample_small_instance(rng):
    return oracle.make_small_instance(
        rng, rng.integers(2, 9), rng.integers(1, 6), n_resources=rng.integers(1, 6)
    )


def play_episode(env, seed=0):
    rng, history = np.random.default_rng(seed), [(env.reset(seed=seed)[0], 0, False)]
    while not history[-1][2]:
        history.append(env.step(rng.choice(np.flatnonzero(history[-1][0]["action_mask"]))))
    return history


@pytest.mark.parametrize("options", [{}, {"generator": RandomCityGenerator(), "order": "arrival"}])
def test_checker(options):
    check_env(
        gymnasium.make("EUA-v0", observation="candidates", **options).unwrapped,
        skip_render_check=True,
    )


@pytest.mark.parametrize("cloud", ["always", "last_resort"])
@pytest.mark.parametrize("count", [2, 16])
def test_rows_are_the_covering_servers_feasible_and_nearest_first(cloud, count):
    instance, rng = oracle.make_small_instance(0, 40, 9, 8), np.random.default_rng(0)
    env = gymnasium.make(
        "EUA-v0", instance=instance, observation="candidates", cloud=cloud, max_candidates=count
    ).unwrapped
    observation, allocation = env.reset()[0], [-1] * 40
    for user in env.order:
        feasible = oracle.list_feasible_servers(instance, allocation, user)
        distances = np.hypot(*(instance.servers[:, :2] - instance.users[user, :2]).T)
        servers = sorted(
            oracle.list_covering_servers(instance, user),
            key=lambda s: (s not in feasible, distances[s]),
        )
        servers, rows = servers[:count], observation["candidates"]
        assert env.candidate_servers.tolist() == servers + [-1] * (count - len(servers))
        assert observation["action_mask"].tolist() == [
            *(np.arange(count) < len(feasible)),
            cloud == "always" or not feasible,
        ]
        assert observation in env.observation_space and not rows[len(servers) :].any()
        usage = (
            oracle.compute_load(instance, allocation) + instance.demands[user]
        ) / instance.capacities
        for row, server in zip(rows, servers, strict=False):
            assert row[CandidateField.ACTIVE] == (server in allocation)
            assert row[CandidateField.DISTANCE] == pytest.approx(
                distances[server] / instance.servers[server, 2]
            )
            assert row[CandidateField.MAX_UTILIZATION] == pytest.approx(
                usage[server].max() * (server in feasible)
            )
        action = rng.choice(np.flatnonzero(observation["action_mask"]))
        allocation[user] = servers[action] if action < count else -1
        observation = env.step(action)[0]
    assert env.allocation.tolist() == allocation


def test_candidates_have_no_units_and_no_future_in_arrival_order():
    def observe(users, servers, order):
        env = gymnasium.make(
            "EUA-v0", instance=Instance(users, servers), observation="candidates", order=order
        )
        return np.array(
            [[*step[0]["candidates"].ravel(), *step[0]["context"]] for step in play_episode(env)]
        )

    instance = Scenario(n_users=60, server_fraction=0.1).sample(0)
    users, servers = instance.users, instance.servers
    rescaled = users * [7, -7, *[1e6] * 4], servers * [7, -7, 7, *[1e6] * 4]
    np.testing.assert_allclose(
        observe(*rescaled, "ascending"), observe(users, servers, "ascending"), atol=1e-5
    )
    changed = np.concatenate([users[:30], users[30:][::-1] * [1, 1, 2, 3, 1, 5]])
    assert np.array_equal(
        observe(changed, servers, "arrival")[:30], observe(users, servers, "arrival")[:30]
    )


def test_degenerate_instances_stay_in_the_observation_space():
    for seed in range(200):
        env = gymnasium.make(
            "EUA-v0", instance=oracle.make_degenerate_instance(seed), observation="candidates"
        )
        assert all(step[0] in env.observation_space for step in play_episode(env)), seed


def test_linear_objective_by_hand():
    instance = Instance([[3, 4, 1], [0, 0, 2], [90, 0, 1]], [[0, 0, 10, 5], [90, 0, 10, 5]], [7, 1])
    assert LinearObjective(10, 2, 0.5)(instance, [0, 0, -1]) == pytest.approx((20 - 2 - 2.5) / 3)
    assert LinearObjective(lambda one: one.demands[:, 0])(instance, [0, 0, 1]) == pytest.approx(
        (4 - 8) / 3
    )


def count_on_first_server(instance, allocation):
    return float((allocation == 0).sum()) + 0.5


@pytest.mark.parametrize("objective", [LinearObjective(distance_cost=0.01), count_on_first_server])
@pytest.mark.parametrize("reward", ["dense", "terminal"])
def test_rewards_sum_to_the_objective(objective, reward):
    env = gymnasium.make(
        "EUA-v0", n_users=60, server_fraction=0.1, objective=objective, reward=reward
    )
    history = play_episode(env)
    expected = objective(env.unwrapped.instance, env.unwrapped.allocation)
    assert sum(step[1] for step in history) == pytest.approx(expected) == history[-1][4]["reward"]
    assert (np.count_nonzero([step[1] for step in history]) > 1) == (reward == "dense")
    assert {frozenset(step[4]) for step in history[1:]} == {frozenset(env.reset()[1])}


@pytest.mark.parametrize(
    "options", [{}, {"max_episode_steps": 4}, {"objective": count_on_first_server}]
)
def test_vector_envs_have_their_own_servers_and_episode_ends(options):
    options = options | {"generator": sample_small_instance, "observation": "candidates"}
    native, looped = (gymnasium.make_vec("EUA-v0", 4, mode, **options) for mode in (None, "sync"))
    actual, expected = native.reset(seed=5), looped.reset(seed=5)
    assert (
        native.np_random_seed == looped.np_random_seed
        and native.autoreset_mode == looped.autoreset_mode
    )
    for step in range(60):
        assert data_equivalence(actual, expected)
        actions = actual[0]["action_mask"].argmax(1)
        actual, expected = native.step(actions), looped.step(actions)
        if step == 20:
            envs = (native, looped)
            actual, expected = (
                env.reset(options={"reset_mask": np.arange(4) < 2})[:1] for env in envs
            )
    assert native.get_attr("instance") == looped.get_attr("instance")
    native.set_attr("tag", [1, 2, 3, 4])
    assert native.get_attr("tag") == (1, 2, 3, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"generator": np.random.Generator.random},
            "Generator.random must return an eua_gym.Instance, got float",
        ),
        (
            {"generator": sample_small_instance},
            'sample_small_instance changed the shape.*"candidates"',
        ),
        (
            {"objective": lambda instance, allocation: np.nan},
            "<lambda> must return a finite number, got nan",
        ),
        ({"objective": LinearObjective(lambda one: [1, 2])}, "<lambda> returned bad values"),
        (
            {"objective": LinearObjective(), "utilization_weight": 0.2},
            "utilization_weight cannot be used",
        ),
        ({"generator": sample_small_instance, "n_users": 5}, "n_users cannot be used"),
        ({"max_candidates": 5}, "max_candidates cannot be used"),
    ],
)
def test_bad_user_code_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        play_episode(gymnasium.make("EUA-v0", **options), seed=1)
