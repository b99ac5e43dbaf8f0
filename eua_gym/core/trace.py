"""One online problem: users' sessions over time slots."""

import io
import zipfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from edgegym.files import write_atomically
from edgegym.validation import MAX_VALUE, check_count, validate_vector
from eua_gym.core.coverage import Grid, build_grid
from eua_gym.core.instance import Instance, set_read_only

MAX_SLOTS = 10_000_000
MAX_WAYPOINTS = 20_000_000
MAX_MOBILE_USER_SLOTS = 2_000_000_000
MAX_FILE_BYTES = 2_000_000_000
TRACE_FORMAT = 1


class Paths(NamedTuple):
    """User u's waypoints are waypoints[indptr[u]:indptr[u + 1]]; none if it does not move."""

    indptr: np.ndarray  # (n_users + 1,)
    waypoints: np.ndarray  # (n_waypoints, 3) time in slots, x, y


class Trace:
    """Users and servers, and the slots arrival … arrival + duration − 1 in which each is present.

    A subclass keeps its type and its attributes on the way to agents and metrics.

    Args:
        users: (n_users, 2 + R) x and y in meters, then the demands. The order of the rows is the
            order of decisions within a slot.
        servers: (n_servers, 3 + R) x, y and radius in meters, then the capacities.
        arrivals: (n_users,) integer slots from 0.
        durations: (n_users,) integer slot counts from 1.
        server_costs: (n_servers,) the cost of each active server per slot, which replaces the
            env's server_cost.
        paths: For each user, None or (k, 3) waypoints of time in slots, x and y, in ascending time.
            They must span its session. Its position is interpolated linearly between them.
        n_slots: A horizon that the agent knows, at which sessions are cut. By default the trace
            ends with its last session, and the agent does not know when.
    """

    def __init__(
        self,
        users: ArrayLike,
        servers: ArrayLike,
        arrivals: ArrayLike,
        durations: ArrayLike,
        server_costs: ArrayLike | None = None,
        *,
        paths: Sequence[ArrayLike | None] | Paths | None = None,
        n_slots: int | None = None,
    ) -> None:
        instance = Instance(users, servers, server_costs)
        starts = _validate_slots("arrivals", arrivals, instance.n_users, 0)
        lengths = _validate_slots("durations", durations, instance.n_users, 1)
        if n_slots is not None:
            check_count("n_slots", n_slots, int(starts.max()) + 1, MAX_SLOTS)
            lengths = np.minimum(lengths, n_slots - starts)
        check_count("the last slot of a trace", int((starts + lengths).max()), 1, MAX_SLOTS)
        checked_paths = None if paths is None else _validate_paths(paths, starts, lengths)
        self._set_arrays(instance, starts, lengths, checked_paths, n_slots)

    def _set_arrays(
        self,
        instance: Instance,
        arrivals: np.ndarray,
        durations: np.ndarray,
        paths: Paths | None,
        horizon: int | None,
    ) -> None:
        set_read_only(arrivals, durations)
        self.users = instance.users
        self.servers = instance.servers
        self.server_costs = instance.server_costs
        self.n_users = instance.n_users
        self.n_servers = instance.n_servers
        self.n_resources = instance.n_resources
        self.arrivals = arrivals
        self.durations = durations
        self.paths = paths
        self.horizon = horizon
        self.n_slots = horizon or int((arrivals + durations).max())

    @classmethod
    def from_validated_arrays(
        cls,
        instance: Instance,
        arrivals: np.ndarray,
        durations: np.ndarray,
        paths: Paths | None,
        n_slots: int,
    ) -> Self:
        """Create a trace without checks or copies, for generators.

        Args:
            instance: The users, servers and costs.
            arrivals: (n_users,) int64.
            durations: (n_users,) int64, already cut at n_slots.
            paths: The waypoints, or None.
            n_slots: The horizon.
        """
        trace = cls.__new__(cls)
        trace._set_arrays(instance, arrivals, durations, paths, n_slots)
        return trace

    @cached_property
    def grid(self) -> Grid:
        """The spatial hash of the servers."""
        return build_grid(self.servers)

    def get_path(self, user: int) -> np.ndarray | None:
        """Return a user's (k, 3) waypoints, or None if it does not move.

        Args:
            user: A row of users.
        """
        if self.paths is None:
            return None
        first, end = self.paths.indptr[user : user + 2]
        return self.paths.waypoints[first:end].copy() if end > first else None

    def compute_positions(self, user: int, slots: np.ndarray) -> np.ndarray:
        """Return a user's (k, 2) positions.

        Args:
            user: A row of users.
            slots: (k,) slots of its session.
        """
        path = self.get_path(user)
        if path is None:
            return np.tile(self.users[user, :2], (len(slots), 1))
        times, x, y = path.T
        return np.column_stack([np.interp(slots, times, x), np.interp(slots, times, y)])

    def select_users(self, rows: slice | np.ndarray) -> Trace:
        """Return the plain Trace of some of the users.

        Args:
            rows: A slice, indices or an (n_users,) bool mask.
        """
        paths = None
        if self.paths is not None:
            paths = [self.get_path(user) for user in np.arange(self.n_users)[rows]]
        return Trace(
            self.users[rows],
            self.servers,
            self.arrivals[rows],
            self.durations[rows],
            self.server_costs,
            paths=paths,
            n_slots=self.horizon,
        )

    def _get_arrays(self) -> dict[str, Any]:
        """Return the content of the trace's file."""
        arrays = {
            "users": self.users,
            "servers": self.servers,
            "arrivals": self.arrivals,
            "durations": self.durations,
            "server_costs": self.server_costs,
            "horizon": self.horizon,
        }
        if self.paths is not None:
            arrays |= self.paths._asdict()
        return {name: array for name, array in arrays.items() if array is not None}

    def save(self, path: str | Path) -> None:
        """Write the trace as a NumPy archive, which holds no code.

        Args:
            path: An .npz file.
        """
        buffer = io.BytesIO()
        np.savez_compressed(buffer, trace_format=TRACE_FORMAT, **self._get_arrays())
        write_atomically(path, buffer.getvalue())

    @classmethod
    def load(cls, path: str | Path) -> Trace:
        """Read a trace that save wrote.

        Args:
            path: An .npz file.
        """
        try:
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
            check_count(f"the unpacked size of {path}", size, 1, MAX_FILE_BYTES)
            with np.load(path, allow_pickle=False) as file:
                check_count(f"the format of {path}", file["trace_format"].item(), 1, TRACE_FORMAT)
                return _restore_trace(dict(file))
        except (zipfile.BadZipFile, KeyError) as error:
            raise ValueError(
                f"{path} is not a trace file ({error}); `edgegym trace` converts a log to one"
            ) from None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Trace):
            return False
        arrays = self._get_arrays()
        other_arrays = other._get_arrays()
        return arrays.keys() == other_arrays.keys() and all(
            np.array_equal(array, other_arrays[name]) for name, array in arrays.items()
        )

    def __getstate__(self) -> dict[str, Any]:
        """A copy builds its grid anew."""
        return {name: value for name, value in vars(self).items() if name != "grid"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        set_read_only(self.users, self.servers, self.server_costs, self.arrivals, self.durations)

    def __repr__(self) -> str:
        sizes = f"{self.n_users} sessions, {self.n_servers} servers, {self.n_slots} slots"
        return f"Trace({sizes}{', with paths' if self.paths else ''})"


def _restore_trace(arrays: dict[str, np.ndarray]) -> Trace:
    return Trace(
        arrays["users"],
        arrays["servers"],
        arrays["arrivals"],
        arrays["durations"],
        arrays.get("server_costs"),
        paths=Paths(arrays["indptr"], arrays["waypoints"]) if "indptr" in arrays else None,
        n_slots=int(arrays["horizon"]) if "horizon" in arrays else None,
    )


def _validate_slots(name: str, values: ArrayLike, length: int, low: int) -> np.ndarray:
    vector = validate_vector(name, values, length, low)
    is_fractional = vector % 1 != 0
    if is_fractional.any():
        index = is_fractional.argmax()
        raise ValueError(f"{name}[{index}] must be an integer number of slots, got {vector[index]}")
    return vector.astype(np.int64)


def _concatenate_paths(paths: Sequence[ArrayLike | None]) -> Paths:
    no_waypoints = np.empty((0, 3))
    tables = [no_waypoints if path is None else np.asarray(path, float) for path in paths]
    for user, table in enumerate(tables):
        if table.shape[1:] != (3,):
            raise ValueError(f"paths[{user}] must have shape (k, 3), got {table.shape}")
    return Paths(np.cumsum([0, *map(len, tables)]), np.concatenate([no_waypoints, *tables]))


def _validate_paths(
    paths: Sequence[ArrayLike | None] | Paths, arrivals: np.ndarray, durations: np.ndarray
) -> Paths:
    """Return a checked copy of paths, for sessions with arrivals and durations (n_users,)."""
    if not isinstance(paths, Paths):
        paths = _concatenate_paths(paths)
    indptr = np.array(paths.indptr, np.int64)
    waypoints = np.array(paths.waypoints, float, order="C")
    counts = np.diff(indptr)
    is_consistent = counts.shape == arrivals.shape and indptr[0] == 0 and counts.min() >= 0
    if not is_consistent or waypoints.shape != (indptr[-1], 3):
        raise ValueError(f"paths must have an entry for each of the {len(arrivals)} users")
    check_count("the number of waypoints", len(waypoints), 0, MAX_WAYPOINTS)
    check_count(
        "the user-slots of a trace with paths", int(durations.sum()), 1, MAX_MOBILE_USER_SLOTS
    )

    users = np.repeat(np.arange(len(counts)), counts)
    is_finite = (abs(waypoints) <= MAX_VALUE).all(axis=1)
    if not is_finite.all():
        row = is_finite.argmin()
        raise ValueError(f"paths[{users[row]}] must be finite, got the waypoint {waypoints[row]}")
    times = waypoints[:, 0]
    is_unordered = (np.diff(times) <= 0) & (np.diff(users) == 0)
    if is_unordered.any():
        row = is_unordered.argmax()
        raise ValueError(
            f"paths[{users[row]}] must have ascending times, got {times[row : row + 2]}"
        )
    moving = np.flatnonzero(counts)
    first_times = times[indptr[moving]]
    last_times = times[indptr[moving + 1] - 1]
    first_slots = arrivals[moving]
    last_slots = first_slots + durations[moving] - 1
    is_too_short = (first_times > first_slots) | (last_times < last_slots)
    if is_too_short.any():
        index = is_too_short.argmax()
        raise ValueError(
            f"paths[{moving[index]}] spans slots {first_times[index]:g} to {last_times[index]:g}; "
            f"it must span its session, slots {first_slots[index]} to {last_slots[index]}"
        )
    return Paths(indptr, waypoints)
