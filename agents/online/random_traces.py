"""The traces that the shipped online policy trains on."""

import numpy as np

from eua_gym import Trace, TraceGenerator
from eua_gym.generators.random_cities import sample_log_uniform
from eua_gym.online.trace_costs import TraceCosts, TraceWithCosts

MEAN_RADIUS = 125.0
DECISIONS_PER_TRACE = 2500  # Similar episode lengths keep a batched rollout busy.
DIVERSE_SHARE = 0.35  # Of the traces. The others stay near the envs' defaults.
NARROW_SPREAD = 0.3  # The exponent on their factors of variation.
MOBILE_SHARE = 0.5
UNKNOWN_HORIZON_SHARE = 0.15  # A log's end is unknown to the agent.
# The defaults of the online envs.
MEAN_DURATION = 60
MEAN_SPEED = 14
PRESENT_USERS_PER_SERVER = 7.7
COVERING_SERVERS = 3.6
MEAN_CAPACITY = 35
SERVER_COST = 2
HANDOVERS_PER_RADIUS = 0.65  # The decisions of a user that moves by MEAN_RADIUS.
MIN_SERVERS = 8
MAX_SERVERS = 90
MAX_SLOTS = 400

# Version 2 samples this share of its traces from the following log-uniform ranges.
WIDE_SHARE = 0.5
PRESENT_USERS_RANGE = (0.1, 25)  # Per server.
COVERING_SERVERS_RANGE = (0.7, 9)
DURATION_RANGE = (2, 200)
STAYS_PER_TRACE_RANGE = (1, 60)  # n_slots / mean_duration
SERVER_COST_RANGE = (0.4, 10)
MIGRATION_COST_RANGE = (0.5, 40)
DISTANCE_COST_RANGE = (0.001, 0.015)
REJECTION_COST_RANGE = (1, 200)
ZERO_COST_SHARE = 0.5  # For distance_cost, and for rejection_cost.
MIN_WIDE_SLOTS = 20
# A user in the cloud has a decision for each range that it enters: this many per covering server,
# while it moves by MEAN_RADIUS.
ENTRIES_PER_RADIUS = 0.4


def _vary(rng: np.random.Generator, value: float, factor: float, spread: float) -> float:
    """Return value times a log-uniform sample within factor ** spread of 1."""
    return value * sample_log_uniform(rng, 1 / factor, factor) ** spread


def _sample_servers(
    rng: np.random.Generator,
    n_servers: int,
    covering_count: float,
    spread: float,
    mean_cost: float | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return servers (n_servers, 7) and their costs (n_servers,), by default near SERVER_COST."""
    side = MEAN_RADIUS * np.sqrt(n_servers * np.pi / covering_count)
    sites = rng.uniform(0, side, (n_servers, 2))
    clustered_count = int(n_servers * rng.uniform(0.1, 0.45))
    centers = rng.choice(sites[clustered_count:], clustered_count)
    sites[:clustered_count] = centers + rng.normal(0, 35, (clustered_count, 2))
    radii = MEAN_RADIUS * rng.uniform(0.8, 1.2, n_servers)
    mean_capacity = _vary(rng, MEAN_CAPACITY, 2.5, spread)
    capacities = mean_capacity * rng.normal(1, 0.29, (n_servers, 4)).clip(min=0)
    max_size_deviation = 0.6 if spread == 1 else 0.0
    sizes = rng.lognormal(0, max_size_deviation * rng.random(), n_servers)
    if mean_cost is None:
        mean_cost = _vary(rng, SERVER_COST, 4, spread)
    costs = mean_cost * sizes ** rng.random()
    is_free = rng.random() <= 0.1 * spread
    servers = np.column_stack([sites, radii, capacities * sizes[:, None]])
    return servers, np.zeros(n_servers) if is_free else costs


def _sample_trace(rng: np.random.Generator, generator: TraceGenerator) -> Trace:
    trace = generator(rng)
    if rng.random() < UNKNOWN_HORIZON_SHARE:
        trace.horizon = None
    return trace


def _sample_busy_trace(rng: np.random.Generator, is_diverse: bool) -> Trace:
    """Sample a small city with a random density, load, cost and, for half of them, movement."""
    spread = 1.0 if is_diverse else NARROW_SPREAD
    mean_duration = _vary(rng, MEAN_DURATION, 3, spread)
    speed = _vary(rng, MEAN_SPEED, 3, spread)
    is_mobile = rng.random() < MOBILE_SHARE
    n_slots = int(np.clip(mean_duration * (2.5 if is_mobile else 4), 60, MAX_SLOTS))
    sessions_per_server = _vary(rng, PRESENT_USERS_PER_SERVER, 3, spread) * n_slots / mean_duration
    handovers = HANDOVERS_PER_RADIUS * mean_duration * speed / MEAN_RADIUS if is_mobile else 0
    decisions_per_server = sessions_per_server * (1 + handovers)
    n_servers = int(np.clip(DECISIONS_PER_TRACE / decisions_per_server, MIN_SERVERS, MAX_SERVERS))
    covering_count = _vary(rng, COVERING_SERVERS, 2.5, spread)
    servers, costs = _sample_servers(rng, n_servers, covering_count, spread)
    generator = TraceGenerator(
        servers,
        n_users=min(int(sessions_per_server * n_servers), DECISIONS_PER_TRACE),
        n_slots=n_slots,
        mean_duration=mean_duration,
        speed_range=(0.5 * speed, 1.5 * speed) if is_mobile else None,
        amplitude=rng.uniform(-0.8, 0.8) if is_diverse else 0.6,
        server_costs=costs,
    )
    return _sample_trace(rng, generator)


def _sample_wide_trace(rng: np.random.Generator) -> Trace:
    """Sample a city from the ranges of version 2, with about DECISIONS_PER_TRACE at most."""
    mean_duration = sample_log_uniform(rng, *DURATION_RANGE)
    arrival_rate = sample_log_uniform(rng, *PRESENT_USERS_RANGE) / mean_duration  # Per server.
    covering_count = sample_log_uniform(rng, *COVERING_SERVERS_RANGE)
    speed = _vary(rng, MEAN_SPEED, 3, 1.0)
    is_mobile = rng.random() < MOBILE_SHARE
    distance = mean_duration * speed / MEAN_RADIUS if is_mobile else 0
    decision_rate = arrival_rate * (1 + ENTRIES_PER_RADIUS * covering_count * distance)
    server_slots = DECISIONS_PER_TRACE / decision_rate
    length = mean_duration * sample_log_uniform(rng, *STAYS_PER_TRACE_RANGE)
    n_slots = int(np.clip(min(length, server_slots / MIN_SERVERS), MIN_WIDE_SLOTS, MAX_SLOTS))
    n_servers = int(np.clip(server_slots / n_slots, MIN_SERVERS, MAX_SERVERS))
    mean_cost = sample_log_uniform(rng, *SERVER_COST_RANGE)
    servers, costs = _sample_servers(rng, n_servers, covering_count, 1.0, mean_cost)
    generator = TraceGenerator(
        servers,
        n_users=int(np.clip(arrival_rate * n_slots * n_servers, 1, DECISIONS_PER_TRACE)),
        n_slots=n_slots,
        mean_duration=mean_duration,
        speed_range=(0.5 * speed, 1.5 * speed) if is_mobile else None,
        amplitude=rng.uniform(-0.8, 0.8),
        server_costs=costs,
    )
    return _sample_trace(rng, generator)


def _sample_optional_cost(rng: np.random.Generator, bounds: tuple[float, float]) -> float:
    return 0.0 if rng.random() < ZERO_COST_SHARE else sample_log_uniform(rng, *bounds)


def sample_trace_costs(rng: np.random.Generator) -> TraceCosts:
    return TraceCosts(
        migration_cost=sample_log_uniform(rng, *MIGRATION_COST_RANGE),
        distance_cost=_sample_optional_cost(rng, DISTANCE_COST_RANGE),
        rejection_cost=_sample_optional_cost(rng, REJECTION_COST_RANGE),
    )


def sample_random_trace(rng: np.random.Generator) -> Trace:
    """Sample a trace of version 1, which has busy cities and the env's coefficients."""
    return _sample_busy_trace(rng, is_diverse=rng.random() < DIVERSE_SHARE)


def sample_mixed_trace(rng: np.random.Generator, has_own_costs: bool = True) -> Trace:
    """Sample a trace of version 2. One near the envs' defaults has the env's coefficients."""
    if rng.random() >= WIDE_SHARE:
        return _sample_busy_trace(rng, is_diverse=False)
    trace = _sample_wide_trace(rng)
    return TraceWithCosts.from_trace(trace, sample_trace_costs(rng)) if has_own_costs else trace
