"""The traces that the shipped online policy trains on."""

import numpy as np

from eua_gym import Trace, TraceGenerator
from eua_gym.generators.random_cities import sample_log_uniform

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


def _vary(rng: np.random.Generator, value: float, factor: float, spread: float) -> float:
    """Return value times a log-uniform sample within factor ** spread of 1."""
    return value * sample_log_uniform(rng, 1 / factor, factor) ** spread


def _sample_servers(
    rng: np.random.Generator, n_servers: int, spread: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return servers (n_servers, 7) and their costs (n_servers,)."""
    side = MEAN_RADIUS * np.sqrt(n_servers * np.pi / _vary(rng, COVERING_SERVERS, 2.5, spread))
    sites = rng.uniform(0, side, (n_servers, 2))
    clustered_count = int(n_servers * rng.uniform(0.1, 0.45))
    centers = rng.choice(sites[clustered_count:], clustered_count)
    sites[:clustered_count] = centers + rng.normal(0, 35, (clustered_count, 2))
    radii = MEAN_RADIUS * rng.uniform(0.8, 1.2, n_servers)
    mean_capacity = _vary(rng, MEAN_CAPACITY, 2.5, spread)
    capacities = mean_capacity * rng.normal(1, 0.29, (n_servers, 4)).clip(min=0)
    max_size_deviation = 0.6 if spread == 1 else 0.0
    sizes = rng.lognormal(0, max_size_deviation * rng.random(), n_servers)
    costs = _vary(rng, SERVER_COST, 4, spread) * sizes ** rng.random()
    is_free = rng.random() <= 0.1 * spread
    servers = np.column_stack([sites, radii, capacities * sizes[:, None]])
    return servers, np.zeros(n_servers) if is_free else costs


def sample_random_trace(rng: np.random.Generator) -> Trace:
    """Sample a small city with a random density, load, cost and, for half of them, movement."""
    is_diverse = rng.random() < DIVERSE_SHARE
    spread = 1.0 if is_diverse else NARROW_SPREAD
    mean_duration = _vary(rng, MEAN_DURATION, 3, spread)
    speed = _vary(rng, MEAN_SPEED, 3, spread)
    is_mobile = rng.random() < MOBILE_SHARE
    n_slots = int(np.clip(mean_duration * (2.5 if is_mobile else 4), 60, 400))
    sessions_per_server = _vary(rng, PRESENT_USERS_PER_SERVER, 3, spread) * n_slots / mean_duration
    handovers = HANDOVERS_PER_RADIUS * mean_duration * speed / MEAN_RADIUS if is_mobile else 0
    decisions_per_server = sessions_per_server * (1 + handovers)
    n_servers = int(np.clip(DECISIONS_PER_TRACE / decisions_per_server, 8, 90))
    servers, costs = _sample_servers(rng, n_servers, spread)
    generator = TraceGenerator(
        servers,
        n_users=min(int(sessions_per_server * n_servers), DECISIONS_PER_TRACE),
        n_slots=n_slots,
        mean_duration=mean_duration,
        speed_range=(0.5 * speed, 1.5 * speed) if is_mobile else None,
        amplitude=rng.uniform(-0.8, 0.8) if is_diverse else 0.6,
        server_costs=costs,
    )
    trace = generator(rng)
    if rng.random() < UNKNOWN_HORIZON_SHARE:
        trace.horizon = None
    return trace
