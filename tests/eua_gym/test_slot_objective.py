import dataclasses
import pickle

import gymnasium
import numpy as np
import pytest

import agents
import eua_gym
from agents.cli import main
from edgegym.user_code import UserCodeError
from eua_gym import ARRIVING, CLOUD, LinearObjective, Trace, TraceGenerator
from eua_gym.core.objectives import UtilizationObjective
from eua_gym.online.slots import SlotCursor
from eua_gym.protocols import RolloutConfig
from eua_gym.sb3 import EUAVecEnv
from tests.oracles.online import get_position, run_policy

SERVERS = [[0, 0, 120, 9, 9, 9, 9], [100, 0, 120, 9, 9, 9, 9], [50, 90, 90, 12, 12, 12, 12]]
GENERATOR = TraceGenerator(SERVERS, n_users=25, n_slots=14, mean_duration=4, speed_range=(20, 60))
# User 0 leaves server 0's range in slot 3. Slots 0 and 5 have no user.
TRACE = Trace(
    users=[[0, 0, 1], [90, 0, 2]],
    servers=[[0, 0, 50, 9], [100, 0, 50, 9]],
    arrivals=[1, 2],
    durations=[4, 2],
    paths=[[(1, 0, 0), (4, 90, 0)], None],
    n_slots=6,
)


def compute_builtin_shares(instance, allocation, previous):
    """The built-in score with distance_cost=0.002, as an array per server."""
    users = np.flatnonzero(allocation >= 0)
    servers = allocation[users]
    meters = np.hypot(*(instance.users[users, :2] - instance.servers[servers, :2]).T)
    has_migrated = (previous[users] != servers) & (previous[users] != ARRIVING)
    values = np.bincount(servers, 1 - 0.002 * meters - 3 * has_migrated, instance.n_servers)
    is_active = np.bincount(servers, minlength=instance.n_servers) > 0
    return (values - 2 * is_active) / instance.trace.durations.sum()


def count_served(instance, allocation, previous):
    return (allocation >= 0).sum()


def select_first_legal(observation):
    return observation["action_mask"].argmax(axis=-1)


def test_function_sees_each_slot_once():
    calls = []

    def record_slot(instance, allocation, previous):
        calls.append((instance.users[:, 0].tolist(), allocation.tolist(), previous.tolist()))
        allocation[:] = 7  # The function's arrays are its own.
        previous[:] = 7
        return 10**instance.slot

    env = gymnasium.make("EUA-Online-v0", trace=TRACE, objective=record_slot)
    assert env.reset()[1]["reward"] == 0
    steps = [env.step(action) for action in (0, 2, 1)]
    assert calls == [
        ([], [], []),
        ([0], [0], [ARRIVING]),
        ([30, 90], [0, CLOUD], [0, ARRIVING]),
        ([60, 90], [1, CLOUD], [0, CLOUD]),
        ([90], [1], [1]),
        ([], [], []),
    ]
    assert [step[1] for step in steps] == [11, 100, 111_000]
    assert [step[4]["reward"] for step in steps] == [11, 111, 111_111]


@pytest.mark.parametrize("observation", ["servers", "candidates"])
def test_function_matches_the_oracle_across_a_pickle(observation):
    def check_and_score(instance, allocation, previous):
        expected = [get_position(instance.trace, row, instance.slot) for row in instance.user_rows]
        assert instance.users[:, :2].ravel() == pytest.approx(np.ravel(expected))
        return compute_builtin_shares(instance, allocation, previous)

    options = {"generator": GENERATOR, "observation": observation}
    env = gymnasium.make("EUA-Online-v0", objective=check_and_score, **options)
    for seed in range(3):
        result = agents.run_episode("nearest", env, seed=seed)
        trace = env.unwrapped.trace

        def select_nearest(slot, user, feasible, trace=trace):
            offsets = trace.servers[feasible, :2] - get_position(trace, user, slot)
            return feasible[np.hypot(*offsets.T).argmin()] if feasible else CLOUD

        expected = run_policy(trace, select_nearest, distance_cost=0.002)["reward"]
        assert [result.total_reward, result.info["reward"]] == pytest.approx([expected] * 2)

    env = gymnasium.make("EUA-Online-v0", objective=compute_builtin_shares, **options).unwrapped
    env.reset(seed=0)
    for _ in range(9):
        env.step(env.action_masks().argmax())
    rewards = [
        [copy.step(copy.action_masks().argmax())[1] for _ in range(9)]
        for copy in (pickle.loads(pickle.dumps(env)), env)
    ]
    assert rewards[0] == rewards[1] and any(rewards[0])


@pytest.mark.parametrize("kind", ["NextStep", "SameStep", "cpu", "sb3"])
def test_vector_rewards_equal_the_builtin_ones_across_episodes(kind):
    def play(**options):
        options |= {"generator": GENERATOR, "observation": "candidates"}
        if kind == "sb3":
            envs = EUAVecEnv("EUA-Online-v0", 3, **options)
            envs.seed(0)
            envs.reset()
        else:
            options |= {"device": kind} if kind == "cpu" else {"autoreset_mode": kind}
            envs = gymnasium.make_vec("EUA-Online-v0", 3, **options)
            envs.reset(seed=0)
        steps = [envs.step(np.asarray(envs.action_masks()).argmax(axis=1)) for _ in range(150)]
        rewards = np.array([np.asarray(step[1]) for step in steps])
        ends = np.array([np.asarray(step[2]) for step in steps])
        return rewards.cumsum(axis=0)[ends]

    expected = play(distance_cost=0.002)
    assert len(expected) >= 6
    assert play(objective=compute_builtin_shares) == pytest.approx(expected, abs=1e-5)


def test_evaluation_scores_every_kind_of_agent():
    entries = ["mcf", "online", "marginal-gain", "cloud", select_first_legal]
    options = {"generator": GENERATOR, "slot_metrics": {"served": count_served}, "progress": False}
    rows = agents.evaluate(entries, "EUA-Online-v0", 3, objective=count_served, **options).rows
    user_slots = rows["reward"] / rows["allocated"]
    assert rows["served"].tolist() == rows["reward"].tolist()
    assert user_slots.dropna().round(9).groupby(rows["instance"]).nunique().tolist() == [1, 1, 1]
    assert rows.loc[rows["agent"] == "cloud", "reward"].tolist() == [0, 0, 0]

    options["slot_metrics"] = {"score": compute_builtin_shares}
    entries = ["mcf", "hindsight", "upper-bound"]
    rows = agents.evaluate(entries, "EUA-Online-v0", 1, distance_cost=0.002, **options).rows
    assert rows["score"][:2].tolist() == pytest.approx(rows["reward"][:2].tolist())
    assert np.isnan(rows["score"][2])


def test_local_credit_equals_the_builtin_one():
    def compute_credit(**options):
        env = gymnasium.make(
            "EUA-Online-v0", observation="candidates", generator=GENERATOR, **options
        )
        rollout = RolloutConfig(samples=2, skip_forced_steps=True, record_credit=True)
        simulator = env.unwrapped.simulator.replicate(4, rollout=rollout)
        assert simulator.find_local_credit_obstacle() is None
        simulator.reset([simulator.scenario.sample(seed) for seed in range(2)])
        rng = np.random.default_rng(0)
        while not simulator.state.terminated.all():
            mask = simulator.state.action_mask
            simulator.state.actions[:] = (rng.random(mask.shape) * mask).argmax(axis=1)
            simulator.launch_step()
        return simulator.compute_local_returns(0.9)

    expected = compute_credit(distance_cost=0.002)
    assert compute_credit(objective=compute_builtin_shares) == pytest.approx(expected, abs=1e-5)


def test_training_selects_its_baseline_and_detects_another_function(tmp_path):
    def train(objective, name, **options):
        problem = {"generator": GENERATOR, "objective": objective, "validation_instances": 2}
        return agents.train_policy(
            "mlp", "EUA-Online-v0", steps=2, out=tmp_path / name, **problem, **options
        )

    train(count_served, "shared")
    with pytest.raises(ValueError, match="requires an objective that returns an array per server"):
        train(count_served, "refused", baseline="local")
    train(compute_builtin_shares, "local", baseline="local")
    with pytest.raises(ValueError, match="objective_values was"):
        train(lambda *arguments: 2 * compute_builtin_shares(*arguments), "local", resume=True)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.nan, "got nan"),
        ([1, np.inf], r"got \[1, inf\]"),
        (np.zeros(3), r"\(n_servers,\) = \(2,\); got shape \(3,\)"),
        ([1, [2]], r"got \[1, \[2\]\]"),
        (None, "got None"),
    ],
)
def test_invalid_value_names_the_function_and_the_slot(value, message):
    def return_value(instance, allocation, previous):
        return value if instance.slot == 3 else 0

    env = gymnasium.make("EUA-Online-v0", trace=TRACE, objective=return_value)
    with pytest.raises(UserCodeError, match=f"return_value, in slot 3 with 2 users, .*{message}"):
        agents.run_episode("mcf", env)


def test_exception_keeps_its_traceback():
    def divide(instance, allocation, previous):
        return 1 / instance.n_users

    with pytest.raises(ZeroDivisionError, match="divide, in slot 0 with 0 users") as error:
        agents.evaluate(["mcf"], "EUA-Online-v0", [TRACE], objective=divide)
    assert error.traceback[-1].name == "divide"


@pytest.mark.parametrize(
    ("agent", "env", "options", "message"),
    [
        ("mcf", "EUA-Online-v0", {"objective": lambda instance, allocation: 0}, "previous"),
        ("mcf", "EUA-Online-v0", {"objective": count_served, "user_value": 1}, "user_value cannot"),
        ("hindsight", "EUA-Online-v0", {"objective": count_served}, "cannot optimize"),
        ("mcf", "EUA-v0", {"slot_metrics": {"served": count_served}}, "requires an online env"),
        ("mcf", "EUA-Online-v0", {"slot_metrics": {"reward": count_served}}, "name of its own"),
    ],
)
def test_unusable_options_are_refused(agent, env, options, message):
    with pytest.raises(ValueError, match=message):
        agents.evaluate([agent], env, 1, **options)


def test_marginal_gain_follows_the_objective():
    def play(**options):
        env = gymnasium.make("EUA-Online-v0", trace=TRACE, **options)
        agents.run_episode("marginal-gain", env)
        return env.unwrapped.schedule.tolist()

    assert play() == []  # A user is worth 1, and a server costs 2.
    assert play(server_cost=0.5) == [[0, 0, 1, 3], [1, 1, 2, 4]]  # A migration costs 3.
    assert play(objective=count_served) == [[0, 0, 1, 3], [1, 1, 2, 4], [0, 1, 3, 5]]
    assert play(objective=lambda _, allocation, __: -abs(allocation - 1).clip(max=1).sum())[-1] == [
        0,
        1,
        3,
        5,
    ]


def test_command_line_takes_both_functions(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TRACE.save("trace.npz")
    function = f"{__name__}:count_served"
    options = f"--set trace=trace.npz --set objective={function} --slot-metric served={function}"
    main(f"evaluate mcf --env EUA-Online-v0 --jobs 1 --out results {options}".split())
    row = (tmp_path / "results" / "instances.csv").read_text().splitlines()
    values = dict(zip(*(line.split(",") for line in row), strict=True))
    assert float(values["reward"]) == float(values["served"]) == 6


def test_local_credit_is_detected_although_the_median_slot_is_empty():
    def count_users_per_server(instance, allocation, previous):
        if instance.n_users == 0:
            return 0.0
        return np.bincount(allocation[allocation >= 0], minlength=instance.n_servers)

    trace = Trace([[0, 0, 1]] * 4, [[0, 0, 50, 9]], [0, 0, 20, 20], [2] * 4)
    options = {"objective": count_users_per_server, "observation": "candidates"}
    env = gymnasium.make("EUA-Online-v0", trace=trace, **options)
    assert env.unwrapped.simulator.find_local_credit_obstacle() is None


def test_static_objective_is_refused_by_name():
    with pytest.raises(ValueError, match="LinearObjective is for the static envs only"):
        gymnasium.make("EUA-Online-v0", objective=LinearObjective())


def test_a_slot_without_users_scores_zero():
    trace = Trace([[0, 0, 1]], [[0, 0, 9, 1]], arrivals=[2], durations=[1])
    instance = SlotCursor(trace).instance
    for allocation in ([], np.empty(0, np.int64)):
        assert dataclasses.astuple(eua_gym.score(instance, allocation)) == (0, 0, 0, 0)
        assert LinearObjective()(instance, allocation) == 0
        assert UtilizationObjective()(instance, allocation) == 0
    with pytest.raises(eua_gym.InfeasibleAllocation, match=r"shape \(0,\)"):
        eua_gym.score(instance, [0])
