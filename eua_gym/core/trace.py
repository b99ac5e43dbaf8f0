"""One online problem: users' sessions over time slots."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from edgegym.validation import check_count, check_positive, validate_vector
from eua_gym.core.clock import ClockTime, add_seconds
from eua_gym.core.coverage import Grid, build_grid
from eua_gym.core.instance import MAX_SERVERS, MAX_USERS, Instance, set_read_only
from eua_gym.core.paths import Paths, check_path_limits, validate_paths
from eua_gym.core.trace_file import open_trace_file, write_trace_file
from eua_gym.core.trace_metadata import (
    METADATA_NAMES,
    TraceMetadata,
    parse_metadata,
    serialize_metadata,
    validate_clock,
    validate_names,
)

MAX_SLOTS = 10_000_000
_PICKLED_METADATA = "_serialized_metadata"


class Trace:
    """Users and servers, and the slots arrival … arrival + duration − 1 in which each is present.

    A subclass keeps its type and its attributes on the way to agents and metrics.

    The attribute paths is not the list that was passed in. It is None, or the named tuple
    (indptr, waypoints) of all users, in which user u has waypoints[indptr[u]:indptr[u + 1]].
    get_path returns one user's waypoints.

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
        user_ids: One string per row of users. A user with several sessions repeats its id.
        server_ids: One string per row of servers.
        resource_names: One string per resource.
        slot_seconds: The length of a slot.
        start_time: The start of slot 0, which needs slot_seconds. It is a datetime that is naive
            or has a ZoneInfo or a datetime.timezone, a timedelta for a time of day, or seconds.
        user_features: (n_users, A) your own numbers, for observations, objectives and metrics.
            They are observed as float32, so subtract any large offset.
        server_features: (n_servers, B), likewise.
    """

    # Only a trace with a value has the attribute itself, as fingerprints hash those.
    user_ids: tuple[str, ...] | None = None
    server_ids: tuple[str, ...] | None = None
    resource_names: tuple[str, ...] | None = None
    slot_seconds: float | None = None
    start_time: ClockTime | None = None
    user_features: np.ndarray | None = None
    server_features: np.ndarray | None = None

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
        user_ids: Sequence[str] | None = None,
        server_ids: Sequence[str] | None = None,
        resource_names: Sequence[str] | None = None,
        slot_seconds: float | None = None,
        start_time: ClockTime | None = None,
        user_features: ArrayLike | None = None,
        server_features: ArrayLike | None = None,
    ) -> None:
        instance = Instance(
            users,
            servers,
            server_costs,
            user_features=user_features,
            server_features=server_features,
        )
        starts = _validate_slots("arrivals", arrivals, instance.n_users, 0)
        lengths = _validate_slots("durations", durations, instance.n_users, 1)
        if n_slots is not None:
            check_count("n_slots", n_slots, int(starts.max()) + 1, MAX_SLOTS)
            lengths = np.minimum(lengths, n_slots - starts)
        check_count("the last slot of a trace", int((starts + lengths).max()), 1, MAX_SLOTS)
        checked_paths = None if paths is None else validate_paths(paths, starts, lengths)
        self._set_arrays(instance, starts, lengths, checked_paths, n_slots)
        self._set_metadata(user_ids, server_ids, resource_names, slot_seconds, start_time)

    def _set_metadata(
        self,
        user_ids: Sequence[str] | None = None,
        server_ids: Sequence[str] | None = None,
        resource_names: Sequence[str] | None = None,
        slot_seconds: float | None = None,
        start_time: ClockTime | None = None,
    ) -> None:
        if user_ids is not None:
            self.user_ids = validate_names("user_ids", user_ids, self.n_users)
        if server_ids is not None:
            self.server_ids = validate_names("server_ids", server_ids, self.n_servers)
        if resource_names is not None:
            self.resource_names = validate_names("resource_names", resource_names, self.n_resources)
        if slot_seconds is not None:
            check_positive("slot_seconds", slot_seconds)
            self.slot_seconds = float(slot_seconds)
        if start_time is not None:
            self.start_time = validate_clock(start_time, self.slot_seconds, self.n_slots)

    def _get_metadata(self) -> TraceMetadata:
        return TraceMetadata(
            user_ids=self.user_ids,
            server_ids=self.server_ids,
            resource_names=self.resource_names,
            slot_seconds=self.slot_seconds,
            start_time=self.start_time,
        )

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
        if instance.user_features is not None:
            self.user_features = instance.user_features
        if instance.server_features is not None:
            self.server_features = instance.server_features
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
        """Create a trace without copies, for generators. Only the size limits are checked.

        Args:
            instance: The users, servers and costs.
            arrivals: (n_users,) int64.
            durations: (n_users,) int64, already cut at n_slots.
            paths: The waypoints, or None.
            n_slots: The horizon.
        """
        check_count("the number of users", instance.n_users, 1, MAX_USERS)
        check_count("the number of servers", instance.n_servers, 1, MAX_SERVERS)
        check_count("n_slots", n_slots, 1, MAX_SLOTS)
        if paths is not None:
            check_path_limits(len(paths.waypoints), durations)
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

    def compute_time(self, slot: int) -> ClockTime:
        """Return the clock time at which a slot starts, or the slot if there is no start_time.

        Args:
            slot: A slot from 0 to n_slots.
        """
        if self.start_time is None or self.slot_seconds is None:
            return slot
        return add_seconds(self.start_time, slot * self.slot_seconds)

    def select_users(self, rows: slice | np.ndarray) -> Trace:
        """Return the plain Trace of some of the users.

        Args:
            rows: A slice, indices or an (n_users,) bool mask.
        """
        selected = np.arange(self.n_users)[rows].tolist()
        paths = None
        if self.paths is not None:
            paths = [self.get_path(user) for user in selected]
        metadata = self._get_metadata()
        if self.user_ids is not None:
            metadata["user_ids"] = [self.user_ids[user] for user in selected]
        return Trace(
            self.users[rows],
            self.servers,
            self.arrivals[rows],
            self.durations[rows],
            self.server_costs,
            paths=paths,
            n_slots=self.horizon,
            user_features=None if self.user_features is None else self.user_features[rows],
            server_features=self.server_features,
            **metadata,
        )

    def _get_arrays(self) -> dict[str, np.ndarray]:
        """Return the content of the trace's file."""
        arrays = {
            "users": self.users,
            "servers": self.servers,
            "arrivals": self.arrivals,
            "durations": self.durations,
            "server_costs": self.server_costs,
            "user_features": self.user_features,
            "server_features": self.server_features,
            "horizon": None if self.horizon is None else np.array(self.horizon, np.int64),
            "metadata": np.frombuffer(serialize_metadata(self._get_metadata()), np.uint8),
        }
        if self.paths is not None:
            arrays |= self.paths._asdict()
        return {name: array for name, array in arrays.items() if array is not None}

    def save(self, path: str | Path) -> None:
        """Write the trace as a NumPy archive, which holds no code.

        Args:
            path: An .npz file.
        """
        write_trace_file(path, self._get_arrays())

    @classmethod
    def load(cls, path: str | Path) -> Trace:
        """Read a trace that save wrote, in any release. A corrupt file raises ValueError.

        Args:
            path: An .npz file.
        """
        with open_trace_file(path) as arrays:
            return _restore_trace(arrays)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Trace):
            return False
        arrays = self._get_arrays()
        other_arrays = other._get_arrays()
        return arrays.keys() == other_arrays.keys() and all(
            np.array_equal(array, other_arrays[name]) for name, array in arrays.items()
        )

    def __getstate__(self) -> dict[str, Any]:
        """A copy builds its grid anew. Serialized ids are quick to pickle and to fingerprint."""
        omitted = ("grid", *METADATA_NAMES)
        state = {name: value for name, value in vars(self).items() if name not in omitted}
        if any(name in vars(self) for name in METADATA_NAMES):
            state[_PICKLED_METADATA] = serialize_metadata(self._get_metadata())
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if _PICKLED_METADATA in state:
            self._set_metadata(**parse_metadata(vars(self).pop(_PICKLED_METADATA)))
        set_read_only(self.users, self.servers, self.server_costs, self.arrivals, self.durations)
        set_read_only(self.user_features, self.server_features)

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
        user_features=arrays.get("user_features"),
        server_features=arrays.get("server_features"),
        **parse_metadata(arrays["metadata"].tobytes()),
    )


def _validate_slots(name: str, values: ArrayLike, length: int, low: int) -> np.ndarray:
    vector = validate_vector(name, values, length, low)
    is_fractional = vector % 1 != 0
    if is_fractional.any():
        index = is_fractional.argmax()
        raise ValueError(f"{name}[{index}] must be an integer number of slots, got {vector[index]}")
    return vector.astype(np.int64)
