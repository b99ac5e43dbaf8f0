import gymnasium
import numpy as np
import pytest

import agents
from agents.heuristics.table import STATIC_HEURISTICS
from agents.reproduce.published import TABLE_3
from agents.solvers import milp_model
from benchmarks.oracles import eua as oracle
from eua_gym import (
    Instance,
    LinearObjective,
    RandomCityGenerator,
    Scenario,
    UtilizationObjective,
    score,
)
from tests.oracles import planning


def compute_mean_reward(agent, instances):
    return np.mean([score(instance, agent.allocate(instance)).reward for instance in instances])


@pytest.mark.parametrize("name", ["greedy", "mcf", "droeua", "nearest"])
def test_heuristics_equal_the_oracle(name):
    for seed in range(25):
        instance = oracle.make_small_instance(seed, 40, 8, capacity=10 + 4 * seed)
        assert agents.load(name).allocate(instance).tolist() == oracle.run_heuristic(instance, name)


def test_heuristics_match_table_3(data_dir):
    summary = agents.evaluate(
        ["random", "greedy", "mcf", "droeua"], "EUA-Melbourne-v0", 2000
    ).summary()
    for name, row in summary.iterrows():
        measured = 100 * row[["allocated", "servers_used", "utilization"]].to_numpy()
        assert measured == pytest.approx(TABLE_3[name], abs=0.4)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("name", "options"), oracle.SMALL_BUDGETS)
def test_degenerate_instances_get_allocations_that_replay_in_the_env(name, options):
    agent = agents.load(name, **options)
    for seed in (*range(120), 9531):  # The last has capacities of 1e315 demands.
        instance = oracle.make_degenerate_instance(seed)
        allocation = agent.allocate(instance)
        assert oracle.is_feasible(instance, allocation), seed
        env = gymnasium.make("EUA-v0", instance=instance).unwrapped
        env.reset()
        for server in allocation[env.order]:
            *_, info = env.step(server % (instance.n_servers + 1))
        assert info["illegal_actions"] == 0
        assert info["reward"] == pytest.approx(oracle.compute_reward(instance, allocation))


@pytest.mark.parametrize("seed", range(12))
def test_solver_and_search_equal_brute_force(seed):
    instance = oracle.make_small_instance(seed, 7, 3, capacity=9)
    if seed % 2:  # Users that the solver merges.
        instance = Instance(instance.users[[0, 0, 0, 1, 1, 2, 3]], instance.servers)
    allocations = oracle.list_allocations(instance)
    best = max(map(oracle.compute_priorities, allocations))
    solution = agents.load("optimal").solve(instance)
    assert oracle.compute_priorities(solution.allocation) == best and solution.proved
    assert (solution.bound, solution.servers_bound) == pytest.approx((best[0] / 7, -best[1] / 3))
    found = agents.load("search", objective="lexicographic").allocate(instance)
    assert oracle.compute_priorities(found) == best

    maximum = max(oracle.compute_reward(instance, allocation) for allocation in allocations)
    solution = agents.load("optimal", objective="reward").solve(instance)
    assert oracle.compute_reward(instance, solution.allocation) == pytest.approx(maximum)
    assert solution.proved
    assert solution.bound == pytest.approx(maximum, abs=1e-5)
    assert compute_mean_reward(agents.load("search"), [instance]) == pytest.approx(
        maximum, abs=0.01
    )


@pytest.mark.parametrize("seed", range(3))
def test_convex_hull_rows_preserve_the_optimum(seed, monkeypatch):
    instance = Scenario(n_users=90, server_fraction=0.1, capacity_mean=20).sample(seed)
    assert milp_model.MILPModel(instance).n_counts == 3 * instance.n_servers
    tight = agents.load("optimal").solve(instance)
    monkeypatch.setattr(milp_model, "MAX_DEMAND_TYPES", 0)
    plain = agents.load("optimal").solve(instance)
    assert tight.proved and plain.proved
    assert oracle.compute_priorities(tight.allocation) == oracle.compute_priorities(
        plain.allocation
    )


def test_solver_reports_timeout_as_not_proved():
    instance = Scenario(n_users=1000).sample(0)
    solution = agents.load("optimal", time_limit=0.01).solve(instance)
    assert not solution.proved
    assert 0.5 < score(instance, solution.allocation).allocated < solution.bound


def test_agents_rank_as_documented():
    instances = [Scenario().sample(seed) for seed in range(20)]
    mcf, dsam, graph, search = (
        compute_mean_reward(agents.load(n), instances) for n in ("mcf", "dsam", "graph", "search")
    )
    assert dsam > mcf + 0.025 and graph > dsam + 0.025 and search > graph + 0.005


def test_ga_evolves():
    instances = [Scenario(n_users=100).sample(0)]
    before, after = (
        compute_mean_reward(agents.load("ga", generations=count), instances) for count in (0, 300)
    )
    assert after > before + 0.02


def test_search_is_deterministic_and_never_worsens():
    instance = Scenario().sample(0)
    good = agents.load("search").allocate(instance)
    assert (good == agents.load("search").allocate(instance)).all()
    for budget in ({"steps": 0}, {"steps": 300}, {"steps": 30_000}, {"seconds": 0.01}):
        again = agents.load("search", start="mcf", **budget).improve(instance, good)
        assert score(instance, again).reward >= score(instance, good).reward


@pytest.mark.parametrize(
    ("start", "best"), [([-1, -1, -1], [2, 2, 2]), ([0, 1, 0], [2, 2, 2]), ([0, 0, 0], [2, 2, 2])]
)
def test_search_opens_closes_and_exchanges_servers(start, best):
    instance = Instance([[0, 0, 1, 1, 1, 1]] * 3, [[0, 0, 1, *[size] * 4] for size in (9, 8, 3)])
    assert agents.load("search", start="mcf").improve(instance, start).tolist() == best


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("mfc", {}, "neither an agent's name"),
        ("mcf", {"steps": 3}, "its options are: seed, order"),
        ("dsam", {"decoding": "top"}, "decoding"),
        ("graph", {"decoding": "beam"}, "decoding"),
        ("search", {"steps": 1, "seconds": 1}, "not both"),
        ("optimal", {"time_limit": -1}, "time_limit"),
        ("no_such_module:thing", {}, "cannot load"),
    ],
)
def test_bad_loads(name, options, cause):
    with pytest.raises(ValueError, match=cause):
        agents.load(name, **options)


def test_dsam_refuses_what_is_past_its_limit():
    with pytest.raises(ValueError, match="limit is 20,000 users"):
        agents.load("dsam").allocate(Instance(np.ones((20_001, 6)), np.ones((1, 7))))


@pytest.mark.parametrize("n_resources", [1, 3, 7, 16])
def test_agents_take_any_number_of_resources(n_resources):
    instance = oracle.make_small_instance(0, 25, 4, n_resources=n_resources)
    for name, options in oracle.SMALL_BUDGETS:
        if "dsam" in name and n_resources > 4:
            continue
        allocation = agents.load(name, **options).allocate(instance)
        assert oracle.is_feasible(instance, allocation) and (allocation >= 0).any()
        assert score(instance, allocation).reward == pytest.approx(
            oracle.compute_reward(instance, allocation)
        )


@pytest.mark.parametrize(
    "objective", [UtilizationObjective(0.7), LinearObjective(distance_cost=0.4)]
)
def test_search_never_ends_below_a_heuristic(objective):
    search = agents.load("search", objective=objective, steps=2000)
    for instance in map(RandomCityGenerator(), np.random.default_rng(0).spawn(30)):
        best = max(
            objective(instance, agents.load(name).allocate(instance)) for name in STATIC_HEURISTICS
        )
        assert objective(instance, search.allocate(instance)) >= best


@pytest.mark.parametrize("seed", range(6))
def test_linear_objective_optimum_equals_brute_force(seed):
    instance = oracle.make_small_instance(seed, 7, 3, capacity=9)
    objective = LinearObjective(
        lambda instance: instance.demands[:, 0] - 1.5, lambda instance: [1, 2, 3], 0.01
    )
    maximum = max(
        objective(instance, allocation) for allocation in oracle.list_allocations(instance)
    )
    solution = agents.load("optimal", objective=objective).solve(instance)
    assert solution.proved and objective(instance, solution.allocation) == pytest.approx(maximum)
    assert objective(
        instance, agents.load("search", objective=objective).allocate(instance)
    ) == pytest.approx(maximum)


@pytest.mark.parametrize("seed", range(8))
def test_default_priorities_equal_brute_force(seed):
    base = oracle.make_small_instance(seed, 7, 3, capacity=9)
    rng = np.random.default_rng(seed)
    instance = Instance(base.users, base.servers, rng.uniform(1, 9, 3))
    previous = rng.integers(-2, 3, 7)

    for earlier in (np.full(7, -1), previous):
        solution = agents.load("serve-most", steps=5000).solve(instance, earlier)
        best_levels, least_rent = planning.find_optimum(instance, earlier)
        levels = planning.compute_levels(instance, solution.allocation[None], earlier)
        assert levels[0].tolist() == best_levels
        assert planning.compute_rent(instance, solution.allocation) == least_rent
        assert solution.proved
        assert (7 * solution.bound, solution.rent_bound) == pytest.approx(
            (sum(best_levels[:-1]), float(least_rent)), rel=1e-4
        )
