"""Where the online problem's users are, and which servers cover them.

The functions allocate nothing. In each of them, env indexes state and index indexes data.
"""

import math

import numpy as np

from edgegym.jit import inline
from eua_gym.core import rules
from eua_gym.core.coverage import find_bucket
from eua_gym.core.instance import RADIUS_COLUMN
from eua_gym.online.state import OnlineData, OnlineState

MAX_DWELL_TIME = 1e6  # Slots.


@inline
def list_covering_servers(
    data: OnlineData, state: OnlineState, env: int, index: int, user: int
) -> int:
    """Write the servers that cover the user to state.covering_servers, and return their count."""
    x = state.positions[env, user, 0]
    y = state.positions[env, user, 1]
    bucket = find_bucket(x, y, data.cell_size[index], data.n_buckets[index])
    count = 0
    for entry in range(data.bucket_indptr[index, bucket], data.bucket_indptr[index, bucket + 1]):
        server = data.bucket_servers[index, entry]
        state.covering_servers[env, count] = server
        count += (server >= 0) & rules.is_covered(data.servers[index], max(server, 0), x, y)
    return count


@inline
def compute_distance(servers: np.ndarray, server: int, position: np.ndarray) -> float:
    """Return the meters from position (2,) to a row of servers (n_servers, 3)."""
    return math.sqrt(rules.compute_squared_distance(servers, server, position[0], position[1]))


@inline
def compute_dwell_time(server: np.ndarray, x: float, y: float, velocity: np.ndarray) -> float:
    """Return the slots until a user at x, y with velocity (2,) leaves server (3,)."""
    squared_speed = velocity[0] * velocity[0] + velocity[1] * velocity[1]
    if squared_speed == 0:
        return MAX_DWELL_TIME
    dx = x - server[0]
    dy = y - server[1]
    outward = dx * velocity[0] + dy * velocity[1]
    margin = max(server[RADIUS_COLUMN] * server[RADIUS_COLUMN] - dx * dx - dy * dy, 0.0)
    # The positive root of |offset + time · velocity| = radius.
    time = (math.sqrt(outward * outward + squared_speed * margin) - outward) / squared_speed
    return min(time, MAX_DWELL_TIME)


@inline
def interpolate_position(
    times: np.ndarray, waypoints: np.ndarray, cursor: int, end: int, time: int
) -> tuple[int, float, float]:
    """Return the latest waypoint at time, and x and y then. The user's rows are cursor to end.

    times is (n_waypoints,), and waypoints (n_waypoints, 2).
    """
    while cursor + 1 < end and times[cursor + 1] <= time:
        cursor += 1
    x = waypoints[cursor, 0]
    y = waypoints[cursor, 1]
    if cursor + 1 < end and times[cursor] < time:
        share = (time - times[cursor]) / (times[cursor + 1] - times[cursor])
        x += share * (waypoints[cursor + 1, 0] - x)
        y += share * (waypoints[cursor + 1, 1] - y)
    return cursor, x, y


@inline
def move_user(
    data: OnlineData, state: OnlineState, env: int, index: int, user: int, time: int
) -> None:
    """Interpolate the user's position at time. Its velocity is the change from the previous one."""
    cursor = state.waypoint_cursors[env, user]
    end = data.waypoint_indptr[index, user + 1]
    if cursor == end:
        return
    cursor, x, y = interpolate_position(
        data.waypoint_times[index], data.waypoints[index], cursor, end, time
    )
    state.waypoint_cursors[env, user] = cursor
    state.velocities[env, user, 0] = x - state.positions[env, user, 0]
    state.velocities[env, user, 1] = y - state.positions[env, user, 1]
    state.positions[env, user, 0] = x
    state.positions[env, user, 1] = y


@inline
def initialize_user(data: OnlineData, state: OnlineState, env: int, index: int, user: int) -> None:
    """Put an arriving user where it was one slot ago, so that its first move gives a velocity."""
    for axis in range(2):
        state.positions[env, user, axis] = data.positions[index, user, axis]
        state.velocities[env, user, axis] = 0.0
    state.user_distances[env, user] = 0.0
    state.waypoint_cursors[env, user] = data.waypoint_indptr[index, user]
    move_user(data, state, env, index, user, state.slot[env] - 1)


@inline
def is_newly_covered(
    data: OnlineData, state: OnlineState, env: int, index: int, user: int, x: float, y: float
) -> bool:
    """Return whether a server covers the user that did not cover its previous position, x, y.

    It overwrites state.covering_servers.
    """
    is_new = False
    for entry in range(list_covering_servers(data, state, env, index, user)):
        server = state.covering_servers[env, entry]
        is_new |= not rules.is_covered(data.servers[index], server, x, y)
    return is_new


@inline
def compute_speed(velocity: np.ndarray) -> float:
    """Return the length of velocity (2,)."""
    return math.sqrt(velocity[0] * velocity[0] + velocity[1] * velocity[1])
