"""The search and the bounds behind `edgegym allocate`, against exhaustive search and the LP."""

import numpy as np
import pytest

import agents
from agents.planning.bounds import LPBounds, round_up_rent
from agents.planning.outages import simulate_outages
from agents.planning.planner import Planner, get_default_steps
from agents.planning.problem import build_problem
from agents.solvers.lexicographic import LexicographicSolver
from agents.solvers.solution import build_lexicographic_solution
from benchmarks.cities import sample_rental_city
from benchmarks.oracles import planning as lp_oracle
from eua_gym import CLOUD, Instance, Scenario, score
from eua_gym.core.outage import Outage
from tests.oracles import planning as oracle

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
STEPS = 2_000_000


def create_colocated_instance(demands, capacities, costs=None, **limits):
    """Return an instance with one resource, in which every server covers every user."""
    users = [[0, 0, demand] for demand in demands]
    return Instance(users, [[0, 0, 1, capacity] for capacity in capacities], costs, **limits)


def sample_case(seed):
    """Return an instance whose values span up to twelve orders of magnitude, and previous."""
    rng = np.random.default_rng([seed, 1])
    limits = {}
    if rng.random() < 0.4:
        limits["priorities"] = rng.integers(0, 3, 7)
    if rng.random() < 0.2:
        limits["max_load"] = 0.8
        limits["is_down"] = rng.random(4) < 0.2
        limits["max_distances"] = rng.uniform(100, 400, 7)
    instance = oracle.sample_instance(seed, orders=3 * (seed % 5), **limits)
    return instance, rng.integers(-2, 4, 7) if rng.random() < 0.4 else None


def check_solution(instance, previous, solution):
    """Assert that no bound or proof is false. Return whether the solution is optimal."""
    score(instance, solution.allocation)
    best_levels, least_rent = oracle.find_optimum(instance, previous)
    levels = oracle.compute_levels(instance, solution.allocation[None], previous)[0].tolist()
    is_optimal = levels == best_levels
    is_optimal &= oracle.compute_rent(instance, solution.allocation) == least_rent
    assert is_optimal or not solution.proved
    assert round(solution.bound * instance.n_users) >= sum(best_levels[:-1])
    assert levels != best_levels or solution.rent_bound <= float(least_rent)
    if levels == best_levels:  # A solution clamps its bounds, which would hide a false one.
        bounds = LPBounds(build_problem(instance, previous), STEPS // 100)
        assert bounds.user_bound >= sum(best_levels[:-1])
        assert bounds.compute_rent_bound(solution.allocation) <= float(least_rent)
    return is_optimal


# With presolve, HiGHS proved a wrong rent for each of the last five seeds.
@pytest.mark.parametrize("seeds", [range(30), range(30, 60), (9, 289, 353, 379, 418)])
def test_milps_alone_give_no_false_proof_or_bound(seeds):
    proof_count = 0
    for seed in seeds:
        instance, previous = sample_case(seed)
        bounds = LPBounds(build_problem(instance, previous), steps=0)
        solver = LexicographicSolver(instance, bounds, np.full(instance.n_users, CLOUD))
        solver.solve(seconds=60)
        solution = build_lexicographic_solution(solver)
        check_solution(instance, previous, solution)
        proof_count += solution.proved
    assert proof_count >= len(seeds) // 2


@pytest.mark.parametrize("seeds", [range(60, 90), range(90, 120)])
def test_search_alone_equals_exhaustive_search(seeds):
    for seed in seeds:
        instance, previous = sample_case(seed)
        planner = Planner(instance, previous, steps=STEPS, seed=0)
        solver = LexicographicSolver(instance, planner.bounds, planner.find_allocation())
        assert check_solution(instance, previous, build_lexicographic_solution(solver)), seed


@pytest.mark.parametrize("name", ["serve-most", "optimal"])
def test_agents_follow_every_limit(name):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        instance = oracle.sample_instance(
            seed,
            priorities=rng.integers(-1, 2, 7),
            max_distances=rng.uniform(100, 300, 7),
            is_down=np.arange(4) == seed,
            max_load=0.7,
        )
        solution = agents.load(name).solve(instance)
        assert check_solution(instance, None, solution) and solution.proved


@pytest.mark.parametrize("name", ["serve-most", "optimal"])
@pytest.mark.parametrize(("first_cost", "is_required"), [(999_999_999, False), (1e9, True)])
def test_cost_outlier_does_not_hide_the_other_costs(name, first_cost, is_required):
    # The three users need 10. Of the sites for 33, 30, 11, 29 and 14, the last three offer it.
    demands = [4, 3, 3, *([50] if is_required else [])]
    instance = create_colocated_instance(
        demands, [50, 4, 6, 3, 4, 3], [first_cost, 33, 30, 11, 29, 14]
    )
    solution = agents.load(name).solve(instance)
    expected = 54 + first_cost * is_required
    assert oracle.compute_rent(instance, solution.allocation) == expected
    assert solution.proved and solution.rent_bound == expected


@pytest.mark.parametrize(
    ("rents", "bound", "expected"),
    [
        ([6, 9], 10.1, 12),
        ([6, 9], 12, 12),
        ([2.5, 9], 2.4, 2.5),
        ([1 / 3, 1], 0.2, 0.2),
        ([0], 0, 0),
    ],
)
def test_rent_bound_is_rounded_to_a_possible_sum(rents, bound, expected):
    assert round_up_rent(np.array(rents, float), bound) == expected


@pytest.mark.parametrize(("load", "unit"), [(0.3, 1), (0.6, 1e-6), (0.9, 1e9)])
def test_city_is_near_the_lp_in_any_unit(load, unit):
    city = sample_rental_city(600, 50, load, seed=0)
    users = city.users * (1, 1, unit, 1, 1, 1)
    servers = city.servers * (1, 1, 1, unit, 1, 1, 1)
    instance = Instance(users, servers, city.server_costs / np.pi * unit)
    solution = agents.load("serve-most").solve(instance)
    served_count = np.count_nonzero(solution.allocation != CLOUD)
    lp_rent = lp_oracle.solve_rent_lp(city, served_count) / np.pi * unit
    assert 0.97 * lp_rent <= solution.rent_bound <= (1 + 1e-6) * lp_rent
    assert oracle.compute_rent(instance, solution.allocation) <= 1.1 * lp_rent
    assert served_count >= 0.98 * solution.bound * instance.n_users


@pytest.mark.parametrize("rent", [0, 1])
@pytest.mark.parametrize("radius", [None, 1e6])
def test_no_server_can_be_closed_even_without_a_budget(radius, rent):
    city = sample_rental_city(400, 60, 0.4, seed=1)
    servers = city.servers.copy()
    servers[:, 2] = radius or servers[:, 2]
    instance = Instance(city.users, servers, rent * city.server_costs)
    assert (
        oracle.find_closable_server(instance, agents.load("greedy").allocate(instance)) is not None
    )
    allocation = agents.load("serve-most", steps=0).allocate(instance)
    assert oracle.find_closable_server(instance, allocation) is None


@pytest.mark.parametrize(
    ("n_users", "expected_steps"), [(1, 30_000_000), (2_000, 40_000_000), (50_001, 1_000_000_000)]
)
def test_default_steps_scale_with_the_users_between_two_limits(n_users, expected_steps):
    instance = create_colocated_instance([1] * n_users, [1])
    assert get_default_steps(instance) == expected_steps


def test_bin_packing_recovers_a_perfect_packing():
    rng = np.random.default_rng(0)
    demands = np.concatenate([rng.multinomial(60, [0.25] * 4, 3).T for _ in range(12)])
    users = np.column_stack([np.zeros((48, 2)), rng.permutation(demands)])
    solution = agents.load("serve-most").solve(Instance(users, [[0, 0, 1, 62, 62, 62]] * 20))
    assert len(set(solution.allocation)) == 12 and solution.proved


@pytest.mark.parametrize("level_count", [3, 400])
def test_no_user_could_take_the_capacity_of_lower_priorities(level_count):
    base = Scenario(n_users=400, server_fraction=0.2).sample(0)
    priorities = np.random.default_rng(0).integers(level_count, size=400)
    instance = Instance(base.users, base.servers, priorities=priorities)
    allocation = agents.load("serve-most", steps=STEPS).allocate(instance)
    unserved_users = np.flatnonzero(allocation == CLOUD)
    assert len(unserved_users) > 100
    for user in unserved_users:
        for server in oracle.list_covering_servers(instance, user):
            is_protected = (allocation == server) & (priorities >= priorities[user])
            load = instance.demands[is_protected].sum(axis=0) + instance.demands[user]
            assert not oracle.fits(load, instance.capacities[server])


@pytest.mark.parametrize("level_count", [1, 3, 30])
def test_previous_users_keep_service_and_unchanged_input_moves_nobody(level_count):
    base = Scenario(n_users=900).sample(1)
    priorities = np.random.default_rng(0).integers(level_count, size=900)
    priorities[600:] = 0
    agent = agents.load("serve-most", steps=STEPS)
    earlier = Instance(base.users[:600], base.servers, priorities=priorities[:600])
    previous = agent.allocate(earlier)
    was_served = previous != CLOUD
    assert (agent.solve(earlier, previous).allocation == previous)[was_served].all()

    priorities[:600][~was_served] = 0  # A higher priority would be allowed to evict.
    instance = Instance(base.users, base.servers, priorities=priorities)
    allocation = agent.solve(instance, np.append(previous, [CLOUD] * 300)).allocation
    assert (allocation[:600] != CLOUD)[was_served].all()
    assert np.count_nonzero(allocation[600:] != CLOUD) > 0


@pytest.mark.parametrize("level_count", [4, 20, 21, 400])
def test_displaced_user_precedes_a_new_one_among_many_priorities(level_count):
    # Server 0 is the displaced user's only one, and server 1 the new user's. The first has both.
    servers = [[0, 0, 60, 1], [100, 0, 60, 1], [900, 0, 60, 400]]
    users = [[50, 0, 1], [0, 0, 1], [100, 0, 1], *[[900, 0, 1]] * 400]
    priorities = [0.5, 0.5, 0.5, *np.arange(400) % level_count]
    instance = Instance(users, servers, priorities=priorities)
    previous = np.array([0, -2, *[CLOUD] * 401])
    planner = Planner(instance, previous, steps=STEPS, seed=0)
    assert planner.find_allocation()[:3].tolist() == [1, 0, CLOUD]


@pytest.mark.parametrize("level_count", [1, 300])
def test_rerun_after_an_update_moves_nobody(level_count):
    agent = agents.load("serve-most", steps=STEPS // 4)
    for seed in range(4):
        base = Scenario(n_users=300, capacity_mean=15, server_fraction=1).sample(seed)
        priorities = np.random.default_rng(seed).integers(level_count, size=300)
        instance = Instance(base.users, base.servers, priorities=priorities)
        updated = agent.solve(instance, agents.load("random").allocate(instance)).allocation
        assert np.array_equal(agent.solve(instance, updated).allocation, updated)


def test_outage_counts_with_priorities_equal_exhaustive_search():
    for seed in range(25):
        priorities = np.random.default_rng(seed).integers(3, size=7)
        instance = oracle.sample_instance(seed, priorities=priorities, max_load=0.8)
        allocation = Planner(instance, None, steps=STEPS // 4, seed=0).find_allocation()
        is_served = allocation != CLOUD
        for outage in simulate_outages(instance, allocation):
            failed = Instance(
                instance.users[is_served],
                instance.servers,
                instance.server_costs,
                priorities=priorities[is_served],
                is_down=np.arange(4) == outage.server,
            )
            levels, _ = oracle.find_optimum(failed, allocation[is_served])
            assert outage.lost_count == failed.n_users - sum(levels[:-1]), seed


def test_user_within_the_rules_tolerance_keeps_service():
    instance = create_colocated_instance([0.8, 1e10], [1e10])
    assert agents.load("serve-most").solve(instance, [0, 0]).allocation.tolist() == [0, 0]


def test_outages_of_a_hand_worked_allocation():
    # The servers are at x = 0, 100, 200 and 900. Each covers 60 m and holds two users.
    servers = [[x, 0, 60, 2] for x in (0, 100, 200, 900)]
    users = [[x, 0, 1] for x in (50, -20, 150, 100, 900)]
    assert simulate_outages(Instance(users, servers), [0, 0, 1, 1, 3]) == [
        Outage(0, 2, 1, takeovers={1: 1}, other_move_count=1, activated_servers=(2,)),
        Outage(1, 2, 1, takeovers={2: 1}, other_move_count=0, activated_servers=(2,)),
        Outage(3, 1, 1, takeovers={}, other_move_count=0, activated_servers=()),
    ]


@pytest.mark.parametrize(("priority", "lost_count"), [(0, 1), (1, 2)])
def test_outage_evicts_only_for_a_higher_priority(priority, lost_count):
    instance = create_colocated_instance([2, 1, 1], [2, 2], priorities=[priority, 0, 0])
    outages = {outage.server: outage for outage in simulate_outages(instance, [0, 1, 1])}
    assert outages[0].lost_count == lost_count
    assert outages[0].takeovers == ({1: 1} if priority else {})
    assert outages[1].lost_count == 2


def test_outage_counts_equal_an_exact_solve():
    instance = sample_rental_city(60, 8, 0.9, seed=0)
    allocation = agents.load("serve-most").allocate(instance)
    outages = simulate_outages(instance, allocation)
    expected = [lp_oracle.count_lost_users(instance, allocation, item.server) for item in outages]
    assert [outage.lost_count for outage in outages] == expected
    assert len(set(expected)) > 2
