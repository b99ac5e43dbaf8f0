"""search and ga on objectives that are plain functions."""

import itertools
import traceback
from types import SimpleNamespace

import gymnasium
import numpy as np
import pandas as pd
import pytest

import agents
from agents.cli import main
from agents.solvers.neighbors import build_neighborhood, sample_neighbor
from benchmarks import function_objectives
from benchmarks.oracles import eua as oracle
from edgegym.user_code import UserCodeError
from eua_gym import Instance, Scenario
from tests.oracles.static import compute_power_profit, is_feasible, sample_small_instance

OPTIONS = {"search": {"start": "mcf", "steps": 600}, "ga": {"population": 20, "generations": 30}}
solvers = pytest.mark.parametrize("name", OPTIONS)


def load_solver(name, objective):
    return agents.load(name, objective=objective, **OPTIONS[name])


def sample_instance(seed, n_users=5, n_servers=3):
    return sample_small_instance(np.random.default_rng(seed), n_users, n_servers)


def list_feasible_allocations(instance):
    rows = itertools.product(range(-1, instance.n_servers), repeat=instance.n_users)
    return [row for row in rows if is_feasible(instance, row)]


def count_odd_users(instance, allocation):
    """No heuristic is optimal: a user of an even row is better left in the cloud."""
    is_served = allocation >= 0
    return int(is_served[1::2].sum() - is_served[::2].sum())


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (1e6, -1e9)])
def test_search_finds_the_exhaustive_optimum_at_any_scale(seed, scale, offset):
    def objective(instance, allocation):
        return scale * compute_power_profit(instance, allocation) + offset

    instance = sample_instance(seed)
    rows = list_feasible_allocations(instance)
    expected = max(compute_power_profit(instance, np.array(row)) for row in rows)
    agent = agents.load("search", objective=objective, start="mcf", steps=1500)
    allocation = agent.improve(instance, np.full(instance.n_users, -1))
    assert compute_power_profit(instance, allocation) == pytest.approx(expected)


@pytest.mark.parametrize("objective", function_objectives.OBJECTIVES)
def test_ga_beats_the_best_baseline_on_a_non_linear_objective(objective):
    instance = Scenario.of("EUA-v0", n_users=150).sample(0)
    baseline_values = [
        function_objectives.measure_agent(name, objective, instance)[0]
        for name in function_objectives.BASELINES
    ]
    allocation = agents.load("ga", objective=objective).allocate(instance)
    assert objective(instance, allocation) > max(baseline_values)


def test_neighbors_reach_exactly_the_feasible_allocations():
    instance = sample_instance(1, n_users=4)
    fields = tuple(build_neighborhood(instance))
    allocation = np.full(instance.n_users, -1)
    visited = set()
    for step in range(20_000):
        allocation = sample_neighbor(fields, allocation, 0, step)
        visited.add(tuple(allocation.tolist()))
    assert visited == set(list_feasible_allocations(instance))


@solvers
def test_a_solver_leaves_users_in_the_cloud_if_the_envs_function_prefers_it(name):
    instance = Instance([[0, 0, 1]] * 6, [[0, 0, 1, 10]])
    options = {"instance": instance, "objective": count_odd_users}
    results = agents.evaluate({name: (name, OPTIONS[name])}, **options)
    assert results.rows["reward"].item() == 3
    assert "another objective" not in results.notes[name]
    env = gymnasium.make("EUA-v0", **options)
    assert agents.run_episode(agents.load(name, **OPTIONS[name]), env).total_reward == 3
    assert env.unwrapped.allocation.tolist() == [-1, 0] * 3


def test_the_command_line_optimizes_a_function(tmp_path):
    arguments = ["search,steps=600,start=mcf", "--instances", "1", "--jobs", "1"]
    settings = ["--set", "n_users=6", "--set", f"objective={__name__}:count_odd_users"]
    main(["evaluate", *arguments, *settings, "--out", str(tmp_path / "out")])
    assert pd.read_csv(tmp_path / "out" / "instances.csv")["reward"].item() == 3


def test_search_is_never_worse_than_marginal_gain():
    instance = sample_instance(0, n_users=30, n_servers=8)
    agent = agents.load("search", objective=count_odd_users, start="mcf", steps=0)
    expected = agents.load("marginal-gain", objective=count_odd_users).allocate(instance)
    value = count_odd_users(instance, agent.allocate(instance))
    assert value >= count_odd_users(instance, expected) > 5


def test_search_shortens_a_maximum_distance_that_many_users_share():
    def objective(instance, allocation):
        return (allocation >= 0).sum() - instance.compute_distances(allocation).max()

    # The near server is 1 m from each user, and the far one 9 m. Both can hold them all.
    instance = Instance([[0, 0, 1]] * 60, [[9, 0, 10, 60], [1, 0, 10, 60]])
    agent = agents.load("search", objective=objective, start="mcf", steps=300)
    assert objective(instance, agent.improve(instance, np.zeros(60, int))) == 59


@pytest.mark.parametrize("seconds", [200, 700])
def test_search_ends_with_a_time_budget(seconds, monkeypatch):
    call_count = 0  # On the fake clock, each call of the objective takes a second.

    def objective(instance, allocation):
        nonlocal call_count
        call_count += 1
        return count_odd_users(instance, allocation)

    clock = SimpleNamespace(perf_counter=lambda: call_count)
    for module in ("search", "marginal_gain", "function_annealing"):
        monkeypatch.setattr(f"agents.solvers.{module}.time", clock)
    agent = agents.load("search", objective=objective, start="mcf", seconds=seconds)
    instance = sample_instance(0)
    assert is_feasible(instance, agent.allocate(instance))
    assert call_count == seconds


@pytest.mark.parametrize("name", ["ga", "marginal-gain"])
def test_an_unknown_objective_lists_only_accepted_ones(name):
    with pytest.raises(ValueError, match="must be 'reward' or a function, got 'x'"):
        agents.load(name, objective="x")
    with pytest.raises(ValueError, match=f"{name} cannot optimize the lexicographic objective"):
        agents.load(name, objective="lexicographic")


@solvers
def test_only_feasible_allocations_reach_the_function(name):
    def objective(instance, allocation):
        assert oracle.is_feasible(instance, allocation)
        return count_odd_users(instance, allocation)

    options = {"search": {"start": "mcf", "steps": 100}, "ga": {"population": 10, "generations": 5}}
    agent = agents.load(name, objective=objective, **options[name])
    for seed in range(30):
        instance = oracle.make_degenerate_instance(seed)
        assert oracle.is_feasible(instance, agent.allocate(instance))


@solvers
def test_a_function_that_overwrites_its_allocation_changes_no_result(name):
    def objective(instance, allocation):
        value = compute_power_profit(instance, allocation)
        allocation[:] = 0
        return value

    instance = sample_instance(0, n_users=20)
    expected = load_solver(name, compute_power_profit).allocate(instance)
    assert load_solver(name, objective).allocate(instance).tolist() == expected.tolist()


@solvers
def test_a_function_that_overwrites_the_coverage_changes_no_result(name):
    def objective(instance, allocation):
        instance.coverage.server_indices[:] = 0
        return compute_power_profit(instance, allocation)

    expected = load_solver(name, compute_power_profit).allocate(sample_instance(0, n_users=20))
    allocation = load_solver(name, objective).allocate(sample_instance(0, n_users=20))
    assert allocation.tolist() == expected.tolist()


@solvers
@pytest.mark.parametrize("value", [np.nan, None, np.zeros(2)])
def test_a_bad_value_gets_an_error_that_names_the_function(name, value):
    def return_bad_value(instance, allocation):
        return value

    with pytest.raises(UserCodeError, match=r"return_bad_value.* must return a finite number"):
        load_solver(name, return_bad_value).allocate(sample_instance(0))


@solvers
def test_an_exception_of_the_function_keeps_its_traceback(name):
    def divide_by_zero(instance, allocation):
        return 1 / 0

    with pytest.raises(ZeroDivisionError) as error:
        load_solver(name, divide_by_zero).allocate(sample_instance(0))
    assert traceback.extract_tb(error.tb)[-1].name == "divide_by_zero"
