"""Generates traces: arrival times, durations and random-waypoint paths."""

import math
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from edgegym.jit import jit
from edgegym.rng import random_int, random_uniform
from edgegym.validation import MAX_VALUE, check_count, check_number, check_positive
from eua_gym.core.instance import DEMAND_OFFSET, MAX_USERS, RADIUS_COLUMN, Instance
from eua_gym.core.paths import MAX_WAYPOINTS, Paths, check_path_limits
from eua_gym.core.trace import MAX_SLOTS, Trace
from eua_gym.generators.uniform import UniformUserGenerator

DEFAULT_SPEED_RANGE = (7.0, 21.0)
MIN_TARGETS = 256
MIN_LEG_SLOTS = 0.01
# The size of the first buffer of waypoints. A trace that needs more is sampled twice.
BUFFERED_WAYPOINTS_PER_USER = 16
MAX_BUFFERED_WAYPOINTS = 1_000_000


@jit
def _sample_waypoints(
    key: int,
    users: np.ndarray,
    targets: np.ndarray,
    arrivals: np.ndarray,
    durations: np.ndarray,
    min_speed: float,
    max_speed: float,
    waypoints: np.ndarray,
) -> np.ndarray:
    """Write as many waypoints as fit into waypoints (k, 3), and return Paths.indptr for all.

    Users head for random rows of targets (n, 2 or more). Counting stops above MAX_WAYPOINTS.
    """
    indptr = np.zeros(len(users) + 1, np.int64)
    count = 0
    for user in range(len(users)):
        speed = min_speed + (max_speed - min_speed) * random_uniform(key, user, 0)
        departure = arrivals[user] + durations[user]
        time = float(arrivals[user])
        x = users[user, 0]
        y = users[user, 1]
        leg = 0
        while time < departure and count <= MAX_WAYPOINTS:
            leg += 1
            target = random_int(key, user, leg, len(targets))
            dx = targets[target, 0] - x
            dy = targets[target, 1] - y
            length = max(math.sqrt(dx * dx + dy * dy) / speed, MIN_LEG_SLOTS)
            # The path starts one slot early, so that the velocity is known on arrival.
            for elapsed in (-1.0, 0.0, length):
                if leg == 1 or elapsed > 0:
                    if count < len(waypoints):
                        waypoints[count, 0] = time + elapsed
                        waypoints[count, 1] = x + dx * elapsed / length
                        waypoints[count, 2] = y + dy * elapsed / length
                    count += 1
            time += length
            x += dx
            y += dy
        indptr[user + 1] = count
    return indptr


def _sample_paths(
    key: int,
    users: np.ndarray,
    targets: np.ndarray,
    arrivals: np.ndarray,
    durations: np.ndarray,
    speed_range: tuple[float, float],
) -> Paths:
    """Return random-waypoint paths, or raise ValueError before allocating too many waypoints."""
    check_path_limits(0, durations)
    low, high = map(float, speed_range)
    sample = partial(_sample_waypoints, key, users, targets, arrivals, durations, low, high)
    buffer = np.empty((min(BUFFERED_WAYPOINTS_PER_USER * len(users), MAX_BUFFERED_WAYPOINTS), 3))
    indptr = sample(buffer)
    count = indptr[-1]
    if count <= len(buffer):
        return Paths(indptr, buffer[:count].copy())
    if count > MAX_WAYPOINTS:
        raise ValueError(
            f"the number of waypoints exceeds {MAX_WAYPOINTS:,}: lower n_users, mean_duration or "
            "speed_range"
        )
    waypoints = np.empty((count, 3))
    return Paths(sample(waypoints), waypoints)


def _compute_min_speed(servers: np.ndarray) -> float:
    """Return the speed at which the longest leg ends at a time that a Trace still accepts."""
    extent = np.ptp(servers[:, :RADIUS_COLUMN], axis=0) + 2 * servers[:, RADIUS_COLUMN].max()
    return math.hypot(*extent) / (MAX_VALUE - MAX_SLOTS)


class TraceGenerator:
    """Samples sessions at uniform positions in the covered area, each with a random paper demand.

    Args:
        servers: (n_servers, 3 + R) x, y, radius and capacities. The default is EUA-v0's servers.
        n_users: The number of sessions per trace.
        n_slots: The length of a trace.
        mean_duration: The mean of the geometric durations, in slots, before the cut at n_slots.
        speed_range: The bounds of a user's constant speed between random waypoints, in meters per
            slot. With None, users do not move.
        amplitude: The arrival density is proportional to 1 + amplitude · sin(2πt / n_slots).
        server_costs: (n_servers,) the cost of each active server per slot, or None.
    """

    def __init__(
        self,
        servers: ArrayLike | None = None,
        n_users: int = 2000,
        n_slots: int = 240,
        mean_duration: float = 60,
        speed_range: tuple[float, float] | None = None,
        amplitude: float = 0.6,
        server_costs: ArrayLike | None = None,
    ) -> None:
        check_count("n_users", n_users, 1, MAX_USERS)
        check_count("n_slots", n_slots, 1, MAX_SLOTS)
        check_number("mean_duration", mean_duration, 1, MAX_SLOTS)
        check_number("amplitude", amplitude, -1, 1)
        if speed_range is not None:
            if np.shape(speed_range) != (2,):
                raise ValueError(f"speed_range must be (low, high), got {speed_range!r}")
            check_positive("speed_range[0]", speed_range[0])
            check_number("speed_range[1]", speed_range[1], speed_range[0])
        # The sampled positions also serve as waypoints, so there must be enough of them.
        self.positions = UniformUserGenerator(servers, max(n_users, MIN_TARGETS), server_costs)
        self.servers = self.positions.servers
        if speed_range is not None:
            check_number("speed_range[0]", speed_range[0], _compute_min_speed(self.servers))
        self.demand_levels = self.positions.demand_levels
        self.n_users = n_users
        self.n_slots = n_slots
        self.mean_duration = mean_duration
        self.speed_range = speed_range
        density = 1 + amplitude * np.sin(2 * np.pi * np.arange(n_slots) / n_slots)
        self.arrival_probabilities = density / density.sum()

    def __call__(self, rng: np.random.Generator) -> Trace:
        sampled = self.positions(rng)
        users = sampled.users[: self.n_users].copy()
        levels = rng.integers(len(self.demand_levels), size=self.n_users)
        users[:, DEMAND_OFFSET:] = self.demand_levels.take(levels, axis=0)
        arrival_counts = rng.multinomial(self.n_users, self.arrival_probabilities)
        arrivals = np.arange(self.n_slots).repeat(arrival_counts)
        durations = rng.geometric(1 / self.mean_duration, self.n_users)
        durations = np.minimum(durations, self.n_slots - arrivals)
        instance = Instance.from_validated_arrays(users, self.servers, None, sampled.server_costs)
        paths = None
        if self.speed_range is not None:
            key = int(rng.integers(2**62))
            paths = _sample_paths(key, users, sampled.users, arrivals, durations, self.speed_range)
        trace = Trace.from_validated_arrays(instance, arrivals, durations, paths, self.n_slots)
        trace.grid = self.positions.grid
        return trace
