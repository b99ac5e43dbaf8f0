"""A Lagrangian relaxation of the online problem, on a BoundGraph.

Two constraints of each cell get prices: its load is at most activity · capacity, and each pair's
use is at most its activity. The problem then separates. Each user takes its best path at those
prices, and each cell is active if its revenue exceeds its cost. For any nonnegative prices, the
sum of their profits is an upper bound. Proximal subgradient steps lower it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from agents.online.bound_graph import NO_SUCCESSOR, BoundGraph
from edgegym.jit import inline, jit_without_allocation

# The step size falls geometrically. Its unit is the scale of the values per user-slot.
FIRST_STEP_SIZE = 1.0
LAST_STEP_SIZE = 0.02
AVERAGING_WEIGHT = 0.15  # Of the latest paths, in the moving averages that a step follows.
RESOURCE_STEP_FACTOR = 2.0  # A resource's step size, relative to a pair's.
MAX_RELATIVE_LOAD = 2.0  # Users with equal choices all take one server, whose price would jump.
MAX_NEWTON_ITERATIONS = 8
ACTIVITY_TOLERANCE = 1e-6

# The choices of a node, beside the index of a pair.
IN_CLOUD = -1
UNDECIDED = -2


class DualState(NamedTuple):
    pair_prices: np.ndarray  # (n_pairs,) per slot
    resource_prices: np.ndarray  # (n_cells, R) per slot and unit of demand
    resource_step_factors: np.ndarray  # (n_cells, R) 0 where the capacity cannot be exceeded
    mean_uses: np.ndarray  # (n_pairs,) a moving average of whether a path takes the pair
    mean_loads: np.ndarray  # (n_cells, R) the same for the demand of those paths
    activities: np.ndarray  # (n_cells,) at most 1
    # The best profit from a period to the user's departure.
    pair_profits: np.ndarray  # (n_pairs,) on the pair's server
    cloud_profits: np.ndarray  # (n_nodes,) in the cloud
    decision_profits: np.ndarray  # (n_nodes,) before a decision
    best_choices: np.ndarray  # (n_nodes,) the decision with that profit
    choices: np.ndarray  # (n_nodes,) on the best path


@inline
def _compute_path_profits(graph: BoundGraph, state: DualState) -> None:
    """Go backward in time. As in the env, a user keeps its server while that covers it."""
    for node in range(len(graph.next_nodes) - 1, -1, -1):
        next_node = graph.next_nodes[node]
        eviction_profit = 0.0
        cloud_profit = 0.0
        if next_node != NO_SUCCESSOR:
            eviction_profit = state.decision_profits[next_node]
            cloud_profit = state.cloud_profits[next_node]
            if graph.is_newly_covered[next_node]:
                cloud_profit = eviction_profit
        best_profit = cloud_profit + graph.cloud_values[node]
        best_choice = IN_CLOUD
        for pair in range(graph.node_indptr[node], graph.node_indptr[node + 1]):
            cell = graph.pair_cells[pair]
            price = state.pair_prices[pair]
            for resource in range(graph.node_demands.shape[1]):
                price += state.resource_prices[cell, resource] * graph.node_demands[node, resource]
            next_pair = graph.next_pairs[pair]
            profit = eviction_profit if next_pair == NO_SUCCESSOR else state.pair_profits[next_pair]
            profit += (graph.pair_values[pair] - price) * graph.node_slot_counts[node]
            state.pair_profits[pair] = profit
            if profit + graph.serve_values[node] > best_profit:
                best_profit = profit + graph.serve_values[node]
                best_choice = pair
        state.cloud_profits[node] = cloud_profit
        state.decision_profits[node] = best_profit
        state.best_choices[node] = best_choice


@inline
def _follow_best_paths(graph: BoundGraph, state: DualState, weight: float) -> float:
    """Add the best paths to the moving averages with weight, and return their total profit."""
    total_profit = 0.0
    for node in range(len(graph.next_nodes)):
        state.choices[node] = UNDECIDED
        total_profit += state.decision_profits[node] * graph.is_first[node]
    for node in range(len(graph.next_nodes)):
        choice = state.choices[node]
        if choice == UNDECIDED:
            choice = state.best_choices[node]
        next_node = graph.next_nodes[node]
        if choice == IN_CLOUD:
            if next_node != NO_SUCCESSOR and not graph.is_newly_covered[next_node]:
                state.choices[next_node] = IN_CLOUD
            continue
        state.mean_uses[choice] += weight
        cell = graph.pair_cells[choice]
        for resource in range(graph.node_demands.shape[1]):
            state.mean_loads[cell, resource] += weight * graph.node_demands[node, resource]
        if graph.next_pairs[choice] != NO_SUCCESSOR:
            state.choices[next_node] = graph.next_pairs[choice]
    return total_profit


@inline
def _compute_pair_price(state: DualState, pair: int, activity: float, step_size: float) -> float:
    """Return the price after a step."""
    return max(state.pair_prices[pair] + step_size * (state.mean_uses[pair] - activity), 0.0)


@inline
def _compute_resource_price(
    graph: BoundGraph, state: DualState, cell: int, resource: int, activity: float, step_size: float
) -> float:
    """Return the price after a step."""
    capacity = graph.cell_capacities[cell, resource]
    excess = (
        min(state.mean_loads[cell, resource], MAX_RELATIVE_LOAD * capacity) - activity * capacity
    )
    change = step_size * state.resource_step_factors[cell, resource] * excess
    return max(state.resource_prices[cell, resource] + change, 0.0)


@inline
def _solve_activity(graph: BoundGraph, state: DualState, cell: int, step_size: float) -> float:
    """Return the activity, at most 1, whose step brings the cell's revenue closest to its cost.

    The revenue is convex, piecewise linear and decreasing in it, which suits Newton's method.
    A negative activity raises an unused cell's prices to its cost, which can only lower the bound.
    """
    activity = state.activities[cell]
    for _ in range(MAX_NEWTON_ITERATIONS):
        profit = -graph.cell_costs[cell]
        slope = 0.0
        for entry in range(graph.cell_indptr[cell], graph.cell_indptr[cell + 1]):
            price = _compute_pair_price(state, graph.cell_pairs[entry], activity, step_size)
            profit += price
            slope += price > 0
        for resource in range(graph.cell_capacities.shape[1]):
            capacity = graph.cell_capacities[cell, resource]
            price = _compute_resource_price(graph, state, cell, resource, activity, step_size)
            profit += price * capacity
            slope += (price > 0) * state.resource_step_factors[cell, resource] * capacity * capacity
        previous_activity = activity
        if step_size * slope > 0:
            activity = min(activity + profit / (step_size * slope), 1.0)
        elif profit < 0:
            activity = -1.0  # Every price then rises, so the next slope is positive.
        if abs(activity - previous_activity) < ACTIVITY_TOLERANCE:
            break
    return activity


@inline
def _update_prices(graph: BoundGraph, state: DualState, step_size: float, decay: float) -> float:
    """Take a step, and multiply the moving averages by decay. Return the cells' new profit."""
    total_profit = 0.0
    for cell in range(len(graph.cell_costs)):
        activity = _solve_activity(graph, state, cell, step_size)
        state.activities[cell] = activity
        revenue = 0.0
        for entry in range(graph.cell_indptr[cell], graph.cell_indptr[cell + 1]):
            pair = graph.cell_pairs[entry]
            state.pair_prices[pair] = _compute_pair_price(state, pair, activity, step_size)
            state.mean_uses[pair] *= decay
            revenue += state.pair_prices[pair]
        for resource in range(graph.cell_capacities.shape[1]):
            price = _compute_resource_price(graph, state, cell, resource, activity, step_size)
            state.resource_prices[cell, resource] = price
            state.mean_loads[cell, resource] *= decay
            revenue += price * graph.cell_capacities[cell, resource]
        total_profit += max(revenue - graph.cell_costs[cell], 0.0) * graph.cell_slot_counts[cell]
    return total_profit


@jit_without_allocation
def _run_step(graph: BoundGraph, state: DualState, step_size: float, weight: float) -> float:
    """Update the prices, and return the bound at the new ones."""
    cell_profit = _update_prices(graph, state, step_size, 1 - weight)
    _compute_path_profits(graph, state)
    return cell_profit + _follow_best_paths(graph, state, weight)


def _compute_resource_step_factors(graph: BoundGraph) -> np.ndarray:
    """Return (n_cells, R) factors that make a step independent of a resource's unit.

    A step then changes a mean user's price in proportion to the relative overload.
    """
    cell_count, resource_count = graph.cell_capacities.shape
    factors = np.zeros((cell_count, resource_count))
    for resource, capacities in enumerate(graph.cell_capacities.T):
        demands = np.repeat(graph.node_demands[:, resource], np.diff(graph.node_indptr))
        total_demands = np.bincount(graph.pair_cells, demands, cell_count)
        mean_demands = total_demands / np.diff(graph.cell_indptr)
        is_scarce = total_demands > capacities
        factors[is_scarce, resource] = RESOURCE_STEP_FACTOR / (mean_demands * capacities)[is_scarce]
    return factors


def _create_state(graph: BoundGraph) -> DualState:
    node_count = len(graph.next_nodes)
    pair_count = len(graph.next_pairs)
    return DualState(
        pair_prices=np.zeros(pair_count),
        resource_prices=np.zeros(graph.cell_capacities.shape),
        resource_step_factors=_compute_resource_step_factors(graph),
        mean_uses=np.zeros(pair_count),
        mean_loads=np.zeros(graph.cell_capacities.shape),
        activities=np.zeros(len(graph.cell_costs)),
        pair_profits=np.zeros(pair_count),
        cloud_profits=np.zeros(node_count),
        decision_profits=np.zeros(node_count),
        best_choices=np.zeros(node_count, np.int64),
        choices=np.zeros(node_count, np.int64),
    )


def iterate_bounds(graph: BoundGraph, step_count: int) -> Iterator[float]:
    """Yield an upper bound on the graph's total value at prices of 0, then after each step."""
    state = _create_state(graph)
    rejection_cost_per_slot = -graph.cloud_values.sum() / graph.node_slot_counts.sum()
    value_scale = graph.pair_values.max(initial=0) + rejection_cost_per_slot
    yield _run_step(graph, state, 0.0, AVERAGING_WEIGHT)
    for step in range(step_count):
        relative_size = FIRST_STEP_SIZE * (LAST_STEP_SIZE / FIRST_STEP_SIZE) ** (step / step_count)
        yield _run_step(graph, state, float(value_scale * relative_size), AVERAGING_WEIGHT)
