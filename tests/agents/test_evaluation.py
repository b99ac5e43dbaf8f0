import time
import traceback

import gymnasium
import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import agents
import eua_gym
from agents.cli import main
from agents.evaluation.results import Results
from agents.evaluation.suites import EUASuite
from agents.reproduce import experiments, published
from agents.seeds import Stream, make_rng
from benchmarks.oracles import eua as oracle
from edgegym.files import lock_directory
from eua_gym import HotspotGenerator, InfeasibleAllocation, LinearObjective, Scenario


class InterruptingAgent:
    calls, fail_at = 0, None

    def allocate(self, instance):
        InterruptingAgent.calls += 1
        if InterruptingAgent.calls == InterruptingAgent.fail_at:
            raise KeyboardInterrupt
        return agents.load("mcf").allocate(instance)


class InfeasibleAgent:
    def allocate(self, instance):
        return np.zeros(instance.n_users, int)


def select_first_legal(observation):
    return observation["action_mask"].argmax()


def test_statistics_equal_scipys():
    results = agents.evaluate(["random", "greedy", "droeua"], instances=12, n_users=60)
    rewards = results.rows.pivot(index="instance", columns="agent", values="reward")
    low, high = stats.ttest_1samp(rewards["greedy"], 0).confidence_interval()
    summary = results.summary().loc["greedy"]
    assert (summary["reward"], summary["reward_ci"]) == pytest.approx(
        ((low + high) / 2, (high - low) / 2)
    )
    tests = results.compare()
    assert len(tests) == 3
    for test in tests.itertuples():
        p = stats.ttest_rel(rewards[test.agent], rewards[test.baseline]).pvalue
        assert (test.p, test.p_bonferroni) == pytest.approx((p, min(3 * p, 1)))
        assert test.difference == pytest.approx(
            (rewards[test.agent] - rewards[test.baseline]).mean()
        )


def test_suite_version_1_is_fixed_and_apart_from_training():
    users = EUASuite().get_problem(0).users
    assert users.sum() == pytest.approx(649451.075)
    others = [0, 1, make_rng(Stream.TRAINING, 0, 1, 0), make_rng(Stream.VALIDATION, 0, 0)]
    assert not any(
        np.isin(users[:, 0], Scenario().sample(seed).users[:, 0]).any() for seed in others
    )


def test_an_infeasible_allocation_stops_the_evaluation():
    with pytest.raises(InfeasibleAllocation, match="test instance 0"):
        agents.evaluate([InfeasibleAgent()], instances=2)


def test_evaluate_resumes_after_interrupt(tmp_path):
    options = {"instances": 5, "sweep": {"n_users": [10, 20, 30]}}
    InterruptingAgent.calls, InterruptingAgent.fail_at = 0, 12
    with pytest.raises(KeyboardInterrupt):
        agents.evaluate([InterruptingAgent()], resume_dir=tmp_path, **options)
    # Another problem must not pick up those chunks.
    agents.evaluate([InterruptingAgent()], resume_dir=tmp_path, capacity_mean=20, **options)
    assert InterruptingAgent.calls == 12 + 15
    resumed = agents.evaluate([InterruptingAgent()], resume_dir=tmp_path, **options)
    # Each of the two saved chunks is checked on its first instance, and one chunk remains.
    assert InterruptingAgent.calls == 12 + 15 + 2 + 5 and not list(tmp_path.iterdir())
    in_parallel = agents.evaluate(["mcf"], jobs=2, **options)
    assert resumed.rows["reward"].tolist() == in_parallel.rows["reward"].tolist()


def test_the_weight_reaches_agents_and_scores():
    summary = agents.evaluate(
        ["graph"], instances=3, sweep={"utilization_weight": [0, 1]}
    ).summary()
    assert summary["reward"].tolist() == pytest.approx(
        [summary["allocated"].iloc[0], summary["utilization"].iloc[1]]
    )
    assert summary["allocated"].iloc[0] > summary["allocated"].iloc[1] + 0.1


def test_command_with_a_users_module(tmp_path, capsys):
    arguments = [
        "evaluate",
        "mcf",
        f"{__name__}:select_first_legal",
        "ga,generations=2",
        "--instances",
        "3",
    ]
    arguments += [
        "--sweep",
        "n_users=10,20",
        "--set",
        "capacity_mean=20",
        "--jobs",
        "1",
        "--out",
        str(tmp_path),
    ]
    main(arguments)
    assert "p_bonferroni" in capsys.readouterr().out
    assert len(pd.read_csv(tmp_path / "instances.csv")) == 18
    assert r"select\_first\_legal & 3 &" in (tmp_path / "table.tex").read_text()
    with pytest.raises(SystemExit, match="in use"):
        main(arguments)


def test_reproduce_writes_every_figure_and_table(tmp_path, monkeypatch):
    for name, values in {
        "n_users": [100, 500],
        "server_fraction": [0.5],
        "capacity_mean": [35],
    }.items():
        monkeypatch.setitem(published.SETS, name, values)
    monkeypatch.setitem(published.SETS, "utilization_weight", [0.5, 0.9])
    monkeypatch.setattr(experiments, "VARIANTS", experiments.VARIANTS[1:3])
    budget = experiments.Budget("quick", True, 1, 1, 1, 1, 3, 1, 1, 1, 0.1)
    experiments.reproduce(tmp_path, budget, "EUA-v0", 1, "cpu")
    report = (tmp_path / "report.md").read_text()
    assert "82.56" in report and "1011.51" in report and "lstm-scst" in report
    assert all((tmp_path / f"figure{number}.png").exists() for number in range(5, 10))
    experiments.reproduce(tmp_path, budget, "EUA-v0", 1, "cpu")
    assert (tmp_path / "report.md").read_text() == report
    with pytest.raises(FileExistsError):
        experiments.reproduce(tmp_path, experiments.FULL, "EUA-v0", 1, "cpu")
    monkeypatch.setattr("edgegym.__version__", "another")
    with pytest.raises(FileExistsError):
        experiments.reproduce(tmp_path, budget, "EUA-v0", 1, "cpu")


@pytest.mark.parametrize(
    ("env", "jobs", "message"), [("EUA-v0", -2, "jobs"), ("EUA-Online-v0", 1, "a static env")]
)
def test_reproduce_checks_its_arguments_before_it_writes(env, jobs, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        experiments.reproduce(tmp_path, experiments.DEFAULT, env, jobs, "cpu")
    assert not list(tmp_path.iterdir())


def test_interrupted_reproduce_says_to_repeat_the_command(tmp_path, monkeypatch, capsys):
    def interrupt_training(config):
        raise KeyboardInterrupt("Saved step 1. Continue with --resume.")

    monkeypatch.setattr(experiments, "train", interrupt_training)
    with pytest.raises(SystemExit, match="130"):
        main(["reproduce", "--env", "EUA-v0", "--jobs", "1", "--out", str(tmp_path)])
    message = capsys.readouterr().err
    assert "Repeat the command" in message
    assert "--resume" not in message


def test_geam_benchmark_refuses_a_directory(tmp_path):
    with pytest.raises(SystemExit, match="servers file, got the directory"):
        main(["benchmark", "geam", "--data", str(tmp_path)])


def test_screen_and_file_have_the_same_p_values(tmp_path, capsys):
    command = "evaluate greedy mcf droeua --instances 5 --set n_users=300 --jobs 1 --out"
    main([*command.split(), str(tmp_path)])
    screen, tests = capsys.readouterr().out, pd.read_csv(tmp_path / "tests.csv")
    for test in tests[tests["baseline"] == "greedy"].itertuples():
        assert f"{test.p_bonferroni:.3g}" in screen and f"{100 * test.difference:.3g}" in screen
    assert "percentage points" in screen and set(tests["metric"]) == {"reward (fraction)"}


def test_output_directory_of_a_running_evaluation_is_refused(tmp_path):
    with lock_directory(tmp_path), pytest.raises(SystemExit, match="locked by another"):
        main(["evaluate", "mcf", "--out", str(tmp_path)])


def test_fixed_users_give_one_instance():
    instance = oracle.make_small_instance(0)
    with pytest.warns(UserWarning, match="fix one instance"):
        summary = agents.evaluate(
            ["mcf"], instances=9, servers=instance.servers, users=instance.users
        ).summary()
    assert summary["instances"].item() == 1 and np.isnan(summary["reward_ci"].item())


def test_saved_chunks_are_not_reused_after_a_file_changes(tmp_path):
    options = {"servers": tmp_path / "servers.csv", "sweep": {"n_users": [5, 6]}, "instances": 2}
    (tmp_path / "servers.csv").write_text("x,y,radius,cpu,ram,disk,bw\n0,0,90,0,0,0,0\n")
    InterruptingAgent.calls, InterruptingAgent.fail_at = 0, 3
    with pytest.raises(KeyboardInterrupt):
        agents.evaluate([InterruptingAgent()], resume_dir=tmp_path, **options)
    (tmp_path / "servers.csv").write_text("x,y,radius,cpu,ram,disk,bw\n0,0,90,99,99,99,99\n")
    assert (
        agents.evaluate([InterruptingAgent()], resume_dir=tmp_path, **options).rows["allocated"]
        == 1
    ).all()


def test_arrival_order_reaches_mcf_and_marks_offline_agents():
    instance = oracle.make_small_instance(1, 40, 3)
    results = agents.evaluate(
        ["mcf", "graph", select_first_legal], instances=[instance], order="arrival"
    )
    assert results.notes == {"mcf": "", "graph": "sees whole instance", "select_first_legal": ""}
    assert (
        results.rows["reward"][0]
        != agents.evaluate(["mcf"], instances=[instance]).rows["reward"][0]
    )
    first_half = eua_gym.Instance(instance.users[:20], instance.servers)
    agent = agents.load("mcf", order="arrival")
    assert agent.allocate(instance)[:20].tolist() == agent.allocate(first_half).tolist()


def test_options_of_an_object_take_effect_or_raise():
    with pytest.raises(ValueError, match="cannot be applied"):
        agents.evaluate([(agents.load("mcf"), {"seed": 1})], instances=1)
    always_cloud = {"a": (lambda observation: 16, {"observation": "candidates"})}
    results = agents.evaluate(always_cloud, instances=1, n_users=7)
    assert (
        results.rows["illegal_actions"].item() == 7
        and results.table()["illegal_actions"].item() == "7"
    )


class StatefulAgent:
    def allocate(self, instance):
        self.instance = instance
        time.sleep(0.002)
        return agents.load("mcf").allocate(self.instance)


def test_threads_do_not_share_an_agent():
    options = {"instances": 20, "sweep": {"n_users": [10, 20]}}
    with joblib.parallel_config("threading"):
        actual = agents.evaluate([StatefulAgent()], jobs=2, **options).rows["reward"]
    assert actual.equals(agents.evaluate(["mcf"], **options).rows["reward"])


def test_custom_generator_objective_metric_and_id(tmp_path):
    objective, generator = LinearObjective(distance_cost=0.01), HotspotGenerator(n_users=30)
    gymnasium.register(
        "Hotspots-v0",
        "eua_gym.static.env:EUAEnv",
        kwargs={"generator": generator, "objective": objective},
    )
    metrics = {
        "meters & more": lambda instance, allocation: instance.compute_distances(allocation).mean()
    }
    results = agents.evaluate(["nearest", "search", "graph"], "Hotspots-v0", 3, metrics=metrics)
    instance = generator(make_rng(Stream.TEST, 0, 1, 0))
    assert results.rows["reward"][0] == objective(
        instance, agents.load("nearest").allocate(instance)
    )
    assert results.summary()["reward"].idxmax() == "search"
    assert (
        "optimizes another objective" in results.notes["graph"]
        and "another" not in results.notes["search"]
    )
    assert r"meters \& more" in results.to_latex() and "reward \\%" not in results.to_latex()
    results.plot(tmp_path / "figure.pdf")
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")
    with pytest.raises(ValueError, match="optimal cannot optimize the function"):
        agents.evaluate(["optimal"], objective=lambda instance, allocation: 0.0)


def test_interval_covers_the_training_seeds():
    rng, covered_count = np.random.default_rng(0), 0
    for _ in range(200):
        rewards = rng.normal(size=(4, 1)) + rng.normal(size=30) + rng.normal(size=(4, 30))
        seeds, instances = np.indices(rewards.shape).reshape(2, -1)
        rows = pd.DataFrame(
            {"agent": "a", "training_seed": seeds, "instance": instances, "reward": rewards.ravel()}
        )
        summary = Results(rows, []).summary()
        covered_count += abs(summary["reward"].item()) < summary["reward_ci"].item()
    assert 180 <= covered_count <= 198
    runs = [("random", {"seed": seed}) for seed in range(3)]
    results = agents.evaluate({"mine": runs, "mcf": "mcf"}, instances=4, n_users=30)
    assert results.summary()["training_seeds"].tolist() == [3, 1] and len(results.compare()) == 1


class FailingAgent:
    def allocate(self, instance):
        raise ValueError("a bug in user code")


def test_error_in_user_code_keeps_its_traceback():
    with pytest.raises(ValueError, match="a bug in user code") as error:
        main(["evaluate", f"{__name__}:FailingAgent", "--instances", "1", "--jobs", "1"])
    assert error.traceback[-1].name == "allocate"


def return_nan(instance, allocation, previous=None):
    return np.nan


def return_nan_array(instance, allocation):
    return np.full((2, 2), np.nan)


def raise_error(instance, allocation, previous=None):
    raise ValueError("a bug in user code")


def run_with_objective(path, env="EUA-v0", jobs=1):
    options = ["--env", env, "--instances", "1", "--jobs", str(jobs)]
    main(["evaluate", "mcf", "--set", f"objective={path}", *options])


@pytest.mark.parametrize(
    ("name", "env", "jobs"),
    [
        ("return_nan", "EUA-Online-v0", 1),
        ("return_nan", "EUA-v0", 2),
        ("return_nan_array", "EUA-v0", 1),
    ],
)
def test_an_invalid_returned_value_is_one_error_line(name, env, jobs):
    with pytest.raises(SystemExit) as exit_info:
        run_with_objective(f"{__name__}:{name}", env, jobs)
    (line,) = exit_info.value.code.splitlines()
    assert line.startswith(f"error: {__name__}:{name}")
    assert line.endswith("while evaluating mcf")


@pytest.mark.parametrize(("env", "jobs"), [("EUA-Online-v0", 1), ("EUA-v0", 2)])
def test_an_exception_of_an_objective_keeps_its_traceback(env, jobs):
    with pytest.raises(ValueError, match="a bug in user code") as error:
        run_with_objective(f"{__name__}:raise_error", env, jobs)
    assert "in raise_error" in "".join(traceback.format_exception(error.value))


def test_only_an_import_error_inside_a_module_keeps_its_traceback(tmp_path, monkeypatch):
    (tmp_path / "broken_module.py").write_text("import an_absent_package")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match=r"cannot load .*an_absent_package"):
        run_with_objective("broken_module:objective")
    with pytest.raises(SystemExit, match="error: cannot load"):
        run_with_objective(f"{__name__}:absent_function")
