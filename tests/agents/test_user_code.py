"""Users' subclasses, functions and stateful modules, in evaluation and in training."""

import copy
import pickle
import time
from functools import partial, wraps
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import agents
import eua_gym
from agents.mlp import MLPPolicy
from agents.solvers import schedules
from edgegym.fingerprints import compute_rounded_fingerprint
from eua_gym.simulator import BatchedSimulator

TINY = {"steps": 2, "validation_instances": 2, "batch_size": 2, "samples": 2, "progress": False}
SETTINGS = SimpleNamespace(scale=1.0, n_users=12, heuristic="mcf")  # As if from another module.
SCALE = 1.0


class WeightedInstance(eua_gym.Instance):
    def __init__(self, users, servers, weights):
        super().__init__(users, servers)
        self.weights = weights


class LabeledTrace(eua_gym.Trace):
    def __init__(self, trace, label):
        super().__init__(trace.users, trace.servers, trace.arrivals, trace.durations)
        self.label = label


def sample_weighted(rng):
    instance = eua_gym.UniformUserGenerator(n_users=12)(rng)
    return WeightedInstance(instance.users, instance.servers, np.arange(12.0))


def sum_weights(instance, allocation):
    return getattr(instance, "weights", np.zeros(12))[allocation >= 0].sum()


def select_first_legal(observation):
    return observation["action_mask"].argmax()


def make_trace(seed):
    return eua_gym.TraceGenerator(n_users=20, n_slots=6)(np.random.default_rng(seed))


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_subclass_reaches_every_agent_objective_and_metric(jobs):
    instances = [sample_weighted(np.random.default_rng(0))]
    options = {"objective": sum_weights, "metrics": {"weights": sum_weights}, "jobs": jobs}
    for source in ({"instances": instances}, {"instances": 1, "generator": sample_weighted}):
        rows = agents.evaluate(["mcf", "graph", select_first_legal], **source, **options).rows
        assert rows["reward"][[0, 2]].tolist() == [66, 66]  # All 12 users are served.
        assert rows["weights"].equals(rows["reward"])
    metrics = {"label": lambda trace, allocation: trace.label}
    traces = [LabeledTrace(make_trace(0), 7)]
    entries = ["mcf", "online", "hindsight"]
    rows = agents.evaluate(entries, "EUA-Online-v0", traces, metrics=metrics, jobs=jobs).rows
    assert rows["label"].tolist() == [7, 7, 7]


def test_a_copy_of_a_subclass_is_whole_and_read_only():
    for problem in (sample_weighted(np.random.default_rng(0)), LabeledTrace(make_trace(0), 7)):
        for duplicate in (copy.deepcopy(problem), pickle.loads(pickle.dumps(problem))):
            assert type(duplicate) is type(problem) and duplicate == problem
            assert not duplicate.users.flags.writeable


def test_a_sweep_keeps_values_of_one_name_apart(tmp_path):
    def make_objective(value):
        return lambda instance, allocation: value

    objectives = [make_objective(1), make_objective(2), partial(make_objective(3))]
    results = agents.evaluate(["mcf"], instances=2, n_users=5, sweep={"objective": objectives})
    summary = results.summary().reset_index()
    assert summary["reward"].tolist() == [1, 2, 3]
    assert summary["objective"].tolist() == ["<lambda> #1", "<lambda> #2", "<lambda> #3"]
    traces = [make_trace(0), make_trace(1)]
    results = agents.evaluate(["mcf"], "EUA-Online-v0", sweep={"trace": traces})
    expected = agents.evaluate(["mcf"], "EUA-Online-v0", traces).rows["reward"]
    assert results.summary()["reward"].tolist() == expected.tolist()
    for values in ([5, 5.0], [], [traces[0], traces[0]]):
        with pytest.raises(ValueError, match="at least one value, and none twice"):
            agents.evaluate(["mcf"], sweep={"n_users": values})


def test_a_swept_option_never_overwrites_a_result():
    instances = [eua_gym.Scenario(n_users=count).sample(0) for count in (3, 4)]
    sweep = {"instance": instances, "reward": ["dense", "terminal"]}
    rows = agents.evaluate(["mcf"], sweep=sweep).rows
    assert rows["instance"].tolist() == [0] * 4 and rows["env_instance"].nunique() == 2
    assert rows["env_reward"].tolist() == ["dense", "terminal"] * 2


@pytest.mark.parametrize(
    "name",
    ["n_users", "reward", "reward_ci", "illegal_actions", "training_seed", "instances", "bound"],
)
def test_a_metric_cannot_overwrite_a_column(name):
    with pytest.raises(ValueError, match=f"metrics..{name}.. needs a name of its own"):
        agents.evaluate(["mcf"], sweep={"n_users": [5]}, metrics={name: sum_weights})


def count_arrivals(instance, allocation, previous):
    return float((previous == eua_gym.ARRIVING).sum())


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("EUA-Online-v0", {"slot_metrics": [count_arrivals]}, "slot_metrics must be a dict"),
        ("EUA-v0", {"metrics": count_arrivals}, "metrics must be a dict"),
        ("EUA-v0", {"objective": count_arrivals}, "count_arrivals .*'previous'.* an online env"),
        ("EUA-Online-v0", {"metrics": {"n": count_arrivals}}, r"metrics\['n'\] .* slot_metrics"),
        ("station", {"metrics": {"n": count_arrivals}}, r"a function of \(env, steps\)"),
    ],
)
def test_a_function_in_the_wrong_option_is_refused_before_any_agent_loads(env, options, message):
    with pytest.raises(ValueError, match=message):
        agents.evaluate(["an-unknown-agent"], env, **options)


def test_a_decorator_may_supply_an_argument_of_an_objective():
    @wraps(count_arrivals)
    def objective(instance, allocation):
        return count_arrivals(instance, allocation, np.full(3, eua_gym.ARRIVING))

    rows = agents.evaluate(["mcf"], instances=1, n_users=5, objective=objective).rows
    assert rows["reward"].item() == 3


def test_an_online_metric_gets_the_trace_and_the_last_servers():
    trace = eua_gym.Trace([[0, 0, 1], [50, 0, 1]], [[0, 0, 9, 1]], [0, 5], [2, 1])

    def check_arguments(problem, allocation):
        return problem == trace and allocation.tolist() == [0, -1]

    rows = agents.evaluate(["mcf"], "EUA-Online-v0", [trace], metrics={"ok": check_arguments}).rows
    assert rows["ok"].item() == 1


def test_notes_and_percentages_hold_for_all_rows_of_a_sweep():
    sweep = {
        "order": ["ascending", "arrival"],
        "objective": [eua_gym.UtilizationObjective(), eua_gym.LinearObjective()],
    }
    results = agents.evaluate(["mcf"], instances=1, n_users=5, sweep=sweep)
    assert results.notes == {"mcf": "sees whole instance in some rows"}
    assert "reward" in results.table()


class StepCounter:
    def __init__(self):
        self.counts = []

    def reset(self):
        self.counts.append(0)

    def __call__(self, observation):
        self.counts[-1] += 1
        return select_first_legal(observation)


class RecurrentPolicy(MLPPolicy):
    """Prefers later rows as an episode goes on."""

    call_count = 0

    def forward(self, observation):
        self.call_count += 1
        return super().forward(observation) + 0.1 * self.call_count * torch.arange(17)


class ResettingPolicy(RecurrentPolicy):
    def reset(self):
        self.call_count = 0


class BatchMixingPolicy(MLPPolicy):
    def forward(self, observation):
        logits = super().forward(observation)
        return logits + 30 * logits.roll(1, 0)


class DropoutPolicy(MLPPolicy):
    def __init__(self, observation_space):
        super().__init__(observation_space)
        self.output = nn.Sequential(nn.BatchNorm1d(17), nn.Dropout())

    def forward(self, observation):
        return 1000 * self.output(super().forward(observation))


def test_evaluate_resets_a_policy_before_each_episode():
    counter = StepCounter()
    agents.evaluate([counter], instances=3, n_users=7)
    assert counter.counts == [7, 7, 7]
    space = {"candidates": np.zeros((16, 20)), "context": np.zeros(8)}
    module = ResettingPolicy(space)
    instance = eua_gym.Scenario(n_users=60).sample(0)
    first, second = agents.evaluate([module], instances=[instance] * 2).rows["reward"]
    assert first == second and module.call_count == 60


@pytest.mark.parametrize("policy", [RecurrentPolicy, ResettingPolicy, BatchMixingPolicy])
def test_training_refuses_a_module_with_state(policy, tmp_path):
    with pytest.raises(ValueError, match=rf"{policy.__name__} gives .* other probabilities.*Recur"):
        agents.train_policy(policy, n_users=30, out=tmp_path, **TINY)


def test_training_accepts_dropout_batch_statistics_and_large_logits(tmp_path):
    run = agents.train_policy(DropoutPolicy, n_users=30, out=tmp_path, **TINY)
    assert (run / "log.csv").read_text().splitlines()[-1].startswith("2,")


class MethodObjective:
    def __call__(self, instance, allocation):
        return SCALE * (allocation >= 0).mean()


def sum_in_generator_expression(instance, allocation):
    return sum(SCALE * (server >= 0) for server in allocation)


def read_foreign_object(instance, allocation):
    return SETTINGS.scale * (allocation >= 0).mean()


def sample_configured(rng):
    return eua_gym.UniformUserGenerator(n_users=SETTINGS.n_users)(rng)


def change_everything(monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 1.001)
    monkeypatch.setattr(SETTINGS, "scale", 1.001)
    monkeypatch.setattr(SETTINGS, "n_users", 13)
    monkeypatch.setattr(SETTINGS, "heuristic", "greedy")


def compute_scaled_values(instance):
    return np.full(instance.n_users, SETTINGS.scale)


USER_FUNCTIONS = [
    {"objective": MethodObjective(), "n_users": 12},
    {"objective": sum_in_generator_expression, "n_users": 12},
    {"objective": read_foreign_object, "n_users": 12},
    {"objective": eua_gym.LinearObjective(compute_scaled_values), "n_users": 12},
    {"generator": sample_configured},
]


@pytest.mark.parametrize("problem", USER_FUNCTIONS)
def test_training_resumes_only_if_a_function_returns_the_same(problem, tmp_path, monkeypatch):
    train = partial(agents.train_policy, "mlp", out=tmp_path, resume=True, **TINY, **problem)
    train()
    train()
    change_everything(monkeypatch)
    with pytest.raises(ValueError, match=r"cannot resume.*(objective_values|generator_samples)"):
        train()


def test_training_resumes_with_a_rewritten_function(tmp_path):
    train = partial(agents.train_policy, "mlp", out=tmp_path, resume=True, n_users=12, **TINY)
    run = train(objective=read_foreign_object)
    assert train(objective=lambda _, servers: np.count_nonzero(servers + 1) / 12) == run


def test_the_digest_of_problems_is_part_of_the_checkpoint_format():
    instance = eua_gym.Instance([[0, 0, 1]], [[0, 0, 1, 2]])
    trace = eua_gym.Trace(instance.users, instance.servers, [0], [1])
    assert compute_rounded_fingerprint([instance, trace]) == "120a1d0558136c63f3c14348be2cbbf4"


class ConfiguredAgent:
    def allocate(self, instance):
        return agents.load(SETTINGS.heuristic).allocate(instance)


class Interrupter:
    is_armed = True

    def allocate(self, instance):
        if Interrupter.is_armed:
            raise KeyboardInterrupt
        return np.full(instance.n_users, -1)


@pytest.mark.parametrize(
    ("agent", "options"),
    [
        *(("mcf", problem) for problem in USER_FUNCTIONS),
        ("mcf", {"metrics": {"mine": read_foreign_object}, "n_users": 12}),
        (ConfiguredAgent(), {"n_users": 12}),
    ],
)
def test_evaluation_reuses_no_rows_after_a_change(agent, options, tmp_path, monkeypatch):
    evaluate = partial(agents.evaluate, [agent, Interrupter()], instances=2, **options)
    with pytest.raises(KeyboardInterrupt):
        evaluate(resume_dir=tmp_path)
    assert len(list(tmp_path.iterdir())) == 1
    monkeypatch.setattr(Interrupter, "is_armed", False)
    before = evaluate().rows.drop(columns="seconds")
    change_everything(monkeypatch)
    resumed = evaluate(resume_dir=tmp_path).rows.drop(columns="seconds")
    assert resumed.equals(evaluate().rows.drop(columns="seconds")) and not resumed.equals(before)


def test_a_metric_may_be_undefined_where_no_user_is_served(tmp_path):
    metrics = {"busiest": lambda _, allocation: np.bincount(allocation[allocation >= 0]).max()}
    results = agents.evaluate(["mcf"], instances=2, n_users=1, metrics=metrics, resume_dir=tmp_path)
    assert results.rows["busiest"].tolist() == [1, 1]


@pytest.mark.parametrize("agent", [select_first_legal, "search", "online"])
def test_seconds_exclude_loading(agent, monkeypatch):
    """The clock advances only while a kernel is first bound, or a checkpoint is read."""
    clock = SimpleNamespace(seconds=0.0, has_loaded=False)
    monkeypatch.setattr(time, "perf_counter", lambda: clock.seconds)

    def load_slowly(function):
        def call(*arguments, **options):
            clock.seconds += not clock.has_loaded
            clock.has_loaded = True
            return function(*arguments, **options)

        return call

    monkeypatch.setattr(BatchedSimulator, "reset", load_slowly(BatchedSimulator.reset))
    monkeypatch.setattr(schedules, "anneal_allocation", load_slowly(schedules.anneal_allocation))
    if agent == "online":
        results = agents.evaluate([agent], "EUA-Online-v0", [make_trace(0)])
    else:
        results = agents.evaluate([agent], instances=1, objective=eua_gym.LinearObjective())
    assert clock.has_loaded and results.rows["seconds"].item() == 0


@pytest.mark.parametrize("progress", [False, True])
def test_upper_bound_follows_the_progress_option(progress, monkeypatch, capsys):
    monkeypatch.setattr("edgegym.progress.PROGRESS_DELAY_SECONDS", 0)
    agents.evaluate(["upper-bound"], "EUA-Online-v0", [make_trace(0)], progress=progress)
    assert ("upper bound" in capsys.readouterr().err) == progress
