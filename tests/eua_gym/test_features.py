import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import agents
from agents.training.checkpoints import Checkpoint
from agents.training.migrations import migrate_from_format_2
from edgegym.user_code import UserCodeError
from eua_gym import CandidateField, Instance, Trace


def sample_instance(rng):
    """Each feature is a function of its row's x or demand, so an observation can be checked."""
    user_count = rng.integers(3, 9)
    users = np.column_stack([rng.uniform(0, 300, (user_count, 2)), rng.uniform(1, 4, user_count)])
    servers = np.column_stack([rng.uniform(0, 300, (4, 2)), np.full((4, 2), [200, 6])])
    return Instance(users, servers, user_features=-users[:, 2:], server_features=servers[:, :2] + 1)


def sample_trace(rng):
    instance = sample_instance(rng)
    slots = rng.integers(1, 5, (2, instance.n_users))
    features = {
        "user_features": instance.user_features,
        "server_features": instance.server_features,
    }
    return Trace(instance.users, instance.servers, *slots, **features)


PROBLEMS = [("EUA-v0", sample_instance), ("EUA-Online-v0", sample_trace)]


@pytest.mark.parametrize("observation", ["servers", "candidates"])
@pytest.mark.parametrize(("env_id", "generator"), PROBLEMS)
def test_observation_has_the_current_rows(env_id, generator, observation):
    envs = gymnasium.make_vec(env_id, 3, generator=generator, observation=observation)
    observations, _ = envs.reset(seed=0)
    is_ended = np.zeros(3, bool)
    for step in range(30):
        assert observations in envs.observation_space
        for index in np.flatnonzero(~is_ended):
            problem = envs.simulator.get_problem(index)
            user = envs.simulator.get_decision(index).user
            assert observations["user_features"][index] == pytest.approx(-problem.users[user, 2:])
            expected = problem.servers[:, :2] + 1
            if observation == "candidates":
                servers = envs.get_attr("candidate_servers")[index]
                expected = expected[servers] * (servers >= 0)[:, None]
            assert observations["server_features"][index] == pytest.approx(expected)
        if step == 10:
            envs = pickle.loads(pickle.dumps(envs))
        observations, _, is_ended, _, _ = envs.step(observations["action_mask"].argmax(axis=1))
    env = gymnasium.make(env_id, generator=generator, observation=observation)
    check_env(env.unwrapped, skip_render_check=True)


def test_trace_keeps_its_features_in_files_and_slots(tmp_path):
    trace = sample_trace(np.random.default_rng(0))
    trace.save(tmp_path / "trace.npz")
    loaded = Trace.load(tmp_path / "trace.npz")
    assert loaded == trace != Trace(trace.users, trace.servers, trace.arrivals, trace.durations)
    assert loaded.select_users([1]).user_features.tolist() == [[-trace.users[1, 2]]]

    def sum_features(instance, allocation, previous):
        assert instance.server_features.tolist() == trace.server_features.tolist()
        return instance.user_features.sum()

    rows = agents.evaluate(["online"], "EUA-Online-v0", [loaded], objective=sum_features).rows
    assert rows["reward"].item() == pytest.approx(-trace.users[:, 2] @ trace.durations)


def sample_subscribers(rng):
    """One of two users fits. The features are far from 0, in units of their differences."""
    fees = rng.permutation([[1000], [1001]])
    return Instance(
        [[0, 0, 1], [0, 0, 1]], [[0, 0, 9, 1]], user_features=fees, server_features=[[5]]
    )


def compute_revenue(instance, allocation):
    return (instance.user_features[allocation >= 0] - 1000).sum()


def test_mlp_learns_from_a_feature(tmp_path):
    problem = {"generator": sample_subscribers, "objective": compute_revenue}
    run = agents.train_policy(
        "mlp", steps=25, learning_rate=0.03, validation_instances=8, out=tmp_path, **problem
    )
    instances = [sample_subscribers(np.random.default_rng(seed)) for seed in range(8)]
    rows = agents.evaluate(["mcf", run], instances=instances, objective=compute_revenue).rows
    mcf_reward, mlp_reward = rows.groupby("agent", sort=False)["reward"].mean()
    assert mcf_reward < mlp_reward == 1
    message = r"1 column of user_features \(.* have 0\) and 1 column of server_features \(.* have 0"
    with pytest.raises(ValueError, match=message):
        agents.evaluate([run], instances=1)
    with pytest.raises(ValueError, match=r"with 1 column of server_features \(.* have 2\); give"):
        agents.load(run, objective=compute_revenue).allocate(
            sample_instance(np.random.default_rng(0))
        )


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ([1, 2], r"shape \(2, n_features\).*got shape \(2,\)"),
        ([[1]], r"got shape \(1, 1\)"),
        ([[1], [np.nan]], r"user_features\[1, 0\] must be a number"),
        ([["gold"], ["free"]], "must be an array of numbers"),
    ],
)
def test_invalid_features_are_refused(features, message):
    with pytest.raises(ValueError, match=message):
        Instance([[0, 0, 1]] * 2, [[0, 0, 9, 1]], user_features=features)


def test_generator_must_keep_its_feature_counts():
    def sample_widths(rng):
        return Instance([[0, 0, 1]], [[0, 0, 9, 1]], user_features=np.ones((1, rng.integers(1, 9))))

    env = gymnasium.make("EUA-v0", generator=sample_widths, observation="candidates")
    with pytest.raises(UserCodeError, match=r"sample_widths .* user and server features, not"):
        env.reset(seed=1)


def test_function_objective_shows_costs_except_to_old_checkpoints(tmp_path):
    instance = Instance([[0, 0, 1]], [[1, 0, 9, 1], [2, 0, 9, 1]], server_costs=[100, 300])
    problem = {"instance": instance, "objective": lambda instance, allocation: 1.0}
    env = gymnasium.make("EUA-v0", observation="candidates", **problem)

    def get_costs(agent):
        simulator = env.unwrapped.simulator.adapt_to_policy(agent.observation_config)
        simulator.reset([instance])
        return simulator.buffers["candidates"][0, :2, CandidateField.ACTIVATION_COST].tolist()

    run = agents.train_policy("mlp", steps=1, out=tmp_path, **problem)
    assert get_costs(agents.load(run)) == pytest.approx([2 / 5, 6 / 7])  # Costs of 1 and 3.
    checkpoint = Checkpoint.read(run / "best.safetensors")
    checkpoint.config["objective_type"] = "function"
    migrate_from_format_2(checkpoint)
    checkpoint.save(tmp_path / "old.safetensors")
    assert get_costs(agents.load(tmp_path / "old.safetensors")) == [0, 0]
