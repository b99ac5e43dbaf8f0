"""The upper bound on the online score."""

import gymnasium
import numpy as np
import pytest

import agents
from agents.online import bound_graph
from agents.online.bound import compute_upper_bound
from agents.online.hindsight_model import HindsightModel
from agents.online.lagrangian import iterate_bounds
from agents.solvers import highs
from eua_gym import Trace
from eua_gym.online.objective import OnlineObjective
from eua_gym.online.trace_costs import TraceCosts, TraceWithCosts
from tests.eua_gym.test_online_env import make_trace

STEP_COUNT = 300
ROUNDING = 1e-9
CONVERGENCE_TOLERANCE = 0.01


def make_objective(**costs):
    defaults = dict.fromkeys(OnlineObjective._fields, 0.0) | {"user_value": 1.0}
    return OnlineObjective(**defaults | costs).validate_coefficients()


def compute_bound(trace, step_count=STEP_COUNT, time_limit=60, **costs):
    return compute_upper_bound(trace, make_objective(**costs), time_limit, step_count)


def sample_costs(seed, trace):
    """Each cost is 0 in a quarter of the samples."""
    rng = np.random.default_rng(seed)
    limits = {"user_value": 3, "migration_cost": 4, "distance_cost": 0.01, "rejection_cost": 8}
    if trace.server_costs is None:
        limits["server_cost"] = 4
    return {name: rng.uniform(0, limit) * (rng.random() > 0.25) for name, limit in limits.items()}


def compute_lagrangian_bound(trace, objective, step_count):
    total = 0.0
    for window in bound_graph.iterate_windows(trace):
        total += min(iterate_bounds(bound_graph.build_graph(trace, window, objective), step_count))
    return total / trace.durations.sum()


def solve_hindsight(trace, objective):
    """Return the optimum of hindsight's MILP, which has its own model of the decisions."""
    return HindsightModel(trace, objective).solve(highs.TimeBudget(60))[1]


@pytest.mark.parametrize("mobile", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_bound_is_between_hindsight_and_its_linear_relaxation(seed, mobile, monkeypatch):
    trace = make_trace(seed, mobile, n_users=12, n_servers=3)
    costs = sample_costs(seed, trace)
    objective = make_objective(**costs)
    rows = agents.evaluate(["hindsight"], "EUA-Online-v0", [trace], **costs).rows
    optimum = rows["reward"].item()
    bound = compute_lagrangian_bound(trace, objective, STEP_COUNT)
    assert bound >= optimum - ROUNDING

    monkeypatch.setattr(bound_graph, "MAX_WINDOW_SIZE", 200)
    assert len(list(bound_graph.iterate_windows(trace))) > 1
    assert compute_lagrangian_bound(trace, objective, 50) >= optimum - ROUNDING

    def maximize_relaxation(coefficients, integrality, *arguments, maximize=highs.maximize):
        return maximize(coefficients, 0 * integrality, *arguments)

    monkeypatch.setattr(highs, "maximize", maximize_relaxation)
    assert bound <= solve_hindsight(trace, objective) + CONVERGENCE_TOLERANCE


def test_a_forced_migration_is_charged():
    """The user is covered by the first server for 2 slots, and by the second for 2 more."""
    servers = [[0, 0, 15, 1], [30, 0, 15, 1]]
    trace = Trace([[0, 0, 1]], servers, [0], [4], paths=[[[0, 0, 0], [3, 30, 0]]])
    assert compute_bound(trace, migration_cost=0.5) == pytest.approx(3.5 / 4)
    assert compute_bound(trace, migration_cost=9) == pytest.approx(2 / 4)
    assert compute_bound(trace, step_count=0, migration_cost=9) == pytest.approx(1)


def test_rejections_and_server_costs_are_charged_over_long_sessions():
    """One of two covered users fits, and the third user is uncovered."""
    users = [[0, 0, 1], [0, 0, 1], [99, 0, 1]]
    trace = Trace(users, [[0, 0, 10, 1]], [0, 0, 0], [10**6] * 3)
    expected = (1 - 0.25 - 2 * 0.5) / 3
    bound = compute_bound(trace, server_cost=0.25, rejection_cost=0.5 * 10**6)
    assert expected - ROUNDING <= bound <= expected + 1e-3


def test_a_trace_without_any_pair_scores_its_rejections():
    trace = Trace([[99, 0, 1], [0, 0, 2]], [[0, 0, 10, 1]], [0, 7], [2, 2])
    assert compute_bound(trace, rejection_cost=3) == pytest.approx(-6 / 4)


def test_steps_never_raise_the_bound():
    trace = make_trace(0, mobile=True, n_users=8)
    linear_bound = compute_bound(trace, step_count=0, server_cost=1.5)
    assert compute_bound(trace, step_count=3, server_cost=1.5) <= linear_bound


@pytest.mark.parametrize(("step_count", "is_lp_expected"), [(1, True), (STEP_COUNT, False)])
def test_a_large_period_gets_an_lp_only_without_convergence(
    step_count, is_lp_expected, monkeypatch
):
    """Ten users compete for 4 units of a server that costs 1."""
    monkeypatch.setattr("agents.online.bound.MAX_LP_PAIRS", 9)
    calls = []

    def record_call(*arguments, maximize=highs.maximize, **options):
        calls.append(arguments)
        return maximize(*arguments, **options)

    monkeypatch.setattr(highs, "maximize", record_call)
    trace = Trace([[user, 0, 1] for user in range(10)], [[0, 0, 10, 4]], [0] * 10, [1] * 10)
    bound = compute_bound(trace, step_count, server_cost=1)
    assert 0.3 - ROUNDING <= bound <= 0.3 + CONVERGENCE_TOLERANCE
    assert bool(calls) == is_lp_expected


def test_a_timeout_leaves_a_valid_bound():
    trace = make_trace(0, mobile=True, n_users=8)
    costs = {"server_cost": 0.5, "migration_cost": 3}
    assert compute_bound(trace, **costs) < compute_bound(trace, time_limit=1e-9, **costs) <= 1


def test_graph_positions_equal_the_envs():
    """Both round alike, so that they agree on a user at the edge of a radius."""
    trace = make_trace(0, mobile=True)
    periods = {period.first_slot: period for period in next(bound_graph.iterate_windows(trace))}
    env = gymnasium.make("EUA-Online-v0", trace=trace).unwrapped
    env.reset()
    terminated = False
    while not terminated:
        period = periods[env.slot]
        assert period.positions.tolist() == env.simulator.state.positions[0, period.users].tolist()
        _, _, terminated, _, _ = env.step(np.flatnonzero(env.action_masks())[0])


def test_moving_users_lower_the_bound_by_10_points():
    bounds = [("upper-bound", {"steps": 0}), "upper-bound"]
    results = agents.evaluate(bounds, "EUA-Mobile-v0", 1, n_users=200, n_slots=20)
    linear_bound, lagrangian_bound = results.rows["reward"]
    assert lagrangian_bound < linear_bound - 0.1


def test_references_use_a_traces_own_costs():
    """The forced migration is free on this trace, and costs 3 in the env."""
    servers = [[0, 0, 15, 1], [30, 0, 15, 1]]
    trace = Trace([[0, 0, 1]], servers, [0], [4], paths=[[[0, 0, 0], [3, 30, 0]]])
    trace = TraceWithCosts.from_trace(trace, TraceCosts(0, 0, 0))
    names = ["mcf", "hindsight", "upper-bound"]
    rows = agents.evaluate(names, "EUA-Online-v0", [trace], server_cost=0).rows
    assert rows["reward"].tolist() == pytest.approx([1, 1, 1])


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_references_are_independent_of_the_unit_of_value(unit):
    def evaluate_references(unit):
        costs = {"user_value": unit, "server_cost": 2 * unit, "migration_cost": 3 * unit}
        names = ["hindsight", "upper-bound"]
        return agents.evaluate(names, "EUA-Online-v0", 2, n_users=30, n_slots=10, **costs).rows

    rows = evaluate_references(unit)
    expected_rewards = evaluate_references(1.0)["reward"].tolist()
    assert (rows["reward"] / unit).tolist() == pytest.approx(expected_rewards, abs=1e-4)
    assert rows.query("agent == 'hindsight'")["proved"].all()
