"""One online problem: users' sessions over time slots."""

import io
import zipfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edgegym.files import write_atomically
from edgegym.validation import MAX_VALUE, check_count, validate_vector
from eua_gym.core.coverage import Grid, build_grid
from eua_gym.core.instance import Instance

MAX_SLOTS, MAX_WAYPOINTS, MAX_MOBILE_USER_SLOTS = 10_000_000, 20_000_000, 2_000_000_000
MAX_FILE_BYTES = 2_000_000_000
TRACE_FORMAT = 1


class Paths(NamedTuple):
    """User u's waypoints are waypoints[indptr[u]:indptr[u + 1]]; none if it does not move."""

    indptr: np.ndarray  # (n_users + 1,)
    waypoints: np.ndarray  # (n_waypoints, 3) time in slots, x, y


class Trace:
    """Users and servers, and the slots arrival … arrival + duration − 1 in which each is present.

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
        self, instance: Instance, arrivals: Any, durations: Any, paths: Paths | None, horizon: Any
    ) -> None:
        arrivals.flags.writeable = durations.flags.writeable = False
        self.users, self.servers = instance.users, instance.servers
        self.server_costs, self.n_users = instance.server_costs, instance.n_users
        self.n_servers, self.n_resources = instance.n_servers, instance.n_resources
        self.arrivals, self.durations, self.paths, self.horizon = (
            arrivals,
            durations,
            paths,
            horizon,
        )
        self.n_slots: int = horizon or int((arrivals + durations).max())

    @classmethod
    def from_validated_arrays(
        cls, instance: Instance, arrivals: Any, durations: Any, paths: Paths | None, n_slots: int
    ) -> Trace:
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
        if self.paths is None or self.paths.indptr[user] == self.paths.indptr[user + 1]:
            return None
        return self.paths.waypoints[self.paths.indptr[user] : self.paths.indptr[user + 1]].copy()

    def select_users(self, rows: Any) -> Trace:
        """Return the trace of some of the users.

        Args:
            rows: A slice, indices or an (n_users,) bool mask.
        """
        indices = np.arange(self.n_users)[rows]
        paths = self.paths and [self.get_path(user) for user in indices]
        arrays = (self.users[rows], self.servers, self.arrivals[rows], self.durations[rows])
        return Trace(*arrays, self.server_costs, paths=paths, n_slots=self.horizon)

    def _get_arrays(self) -> dict[str, Any]:
        names = ("users", "servers", "arrivals", "durations", "server_costs", "horizon")
        arrays = {name: getattr(self, name) for name in names}
        arrays |= self.paths._asdict() if self.paths else {}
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
        own, others = self._get_arrays(), other._get_arrays() if isinstance(other, Trace) else {}
        return own.keys() == others.keys() and all(np.array_equal(own[k], others[k]) for k in own)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_trace, (self._get_arrays(),)

    def __repr__(self) -> str:
        sizes = f"{self.n_users} sessions, {self.n_servers} servers, {self.n_slots} slots"
        return f"Trace({sizes}{', with paths' if self.paths else ''})"


def _restore_trace(arrays: dict[str, Any]) -> Trace:
    return Trace(
        *(arrays[name] for name in ("users", "servers", "arrivals", "durations")),
        server_costs=arrays.get("server_costs"),  # type: ignore[misc]
        paths=Paths(arrays["indptr"], arrays["waypoints"]) if "indptr" in arrays else None,
        n_slots=int(arrays["horizon"]) if "horizon" in arrays else None,
    )


def _validate_slots(name: str, values: ArrayLike, length: int, low: int) -> np.ndarray:
    vector = validate_vector(name, values, length, low)
    for index in np.flatnonzero(vector % 1)[:1]:
        raise ValueError(f"{name}[{index}] must be an integer number of slots, got {vector[index]}")
    return vector.astype(np.int64)


def _validate_paths(paths: Any, arrivals: np.ndarray, durations: np.ndarray) -> Paths:
    if not isinstance(paths, Paths):
        tables = [np.empty((0, 3)) if path is None else np.asarray(path, float) for path in paths]
        for user, table in enumerate(tables):
            if table.shape[1:] != (3,):
                raise ValueError(f"paths[{user}] must have shape (k, 3), got {table.shape}")
        paths = Paths(
            np.cumsum([0, *map(len, tables)]), np.concatenate([np.empty((0, 3)), *tables])
        )
    indptr, waypoints = (
        np.array(paths.indptr, np.int64),
        np.array(paths.waypoints, float, order="C"),
    )
    counts = np.diff(indptr)
    is_consistent = counts.shape == arrivals.shape and indptr[0] == 0 and counts.min() >= 0
    if not is_consistent or waypoints.shape != (indptr[-1], 3):
        raise ValueError(f"paths must have an entry for each of the {len(arrivals)} users")
    check_count("the number of waypoints", len(waypoints), 0, MAX_WAYPOINTS)
    check_count(
        "the user-slots of a trace with paths", int(durations.sum()), 1, MAX_MOBILE_USER_SLOTS
    )
    users, times = np.repeat(np.arange(len(counts)), counts), waypoints[:, 0]
    for row in np.flatnonzero(~(abs(waypoints) <= MAX_VALUE).all(axis=1))[:1]:
        raise ValueError(f"paths[{users[row]}] must be finite, got the waypoint {waypoints[row]}")
    for row in np.flatnonzero((np.diff(times) <= 0) & (np.diff(users) == 0))[:1]:
        raise ValueError(
            f"paths[{users[row]}] must have ascending times, got {times[row : row + 2]}"
        )
    moving = np.flatnonzero(counts)
    first, last = times[indptr[moving]], times[indptr[moving + 1] - 1]
    starts, ends = arrivals[moving], (arrivals + durations - 1)[moving]
    for index in np.flatnonzero((first > starts) | (last < ends))[:1]:
        raise ValueError(
            f"paths[{moving[index]}] spans slots {first[index]:g} to {last[index]:g}; it must span "
            f"its session, slots {starts[index]} to {ends[index]}"
        )
    return Paths(indptr, waypoints)
