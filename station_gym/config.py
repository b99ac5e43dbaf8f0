"""The validated options of station assignment."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edgegym.validation import (
    check_choice,
    check_count,
    check_number,
    check_positive,
    reject_options,
    validate_table,
)

SCENARIOS = ("static", "mobile", "uniform", "batched", "poisson")
REWARDS = ("paper", "congestion")

MAX_CLIENTS = 1_000_000
MAX_STATIONS = 10_000
MAX_PAIRS = 50_000_000  # clients × stations, over all envs
MAX_ARRIVALS = 5_000_000
MAX_ROUNDS = 1_000_000
MAX_LAXITY = 2**24
MAX_FORECAST_ROUNDS = 1024

DEFAULT_CLIENTS = 100
DEFAULT_STATIONS = 10
DEFAULT_ROUNDS = 1024
MOBILE_SPEED = 0.01
MOBILE_DEPARTURE_RATE = 1 / 512

# Columns of the clients option, after x and y.
LAXITY_COLUMN = 2
BANDWIDTH_COLUMN = 3

# The default of a field that depends on other options. It is replaced in __post_init__, so the
# field has its annotated type from then on.
_AUTOMATIC: Any = None


@dataclass(kw_only=True, eq=False)
class Config:
    """The env's options, with their defaults resolved. StationEnv documents each one."""

    scenario: str = "mobile"
    reward: str = "paper"
    n_clients: int = _AUTOMATIC  # DEFAULT_CLIENTS, or the rows of clients
    n_stations: int = _AUTOMATIC  # DEFAULT_STATIONS, or the rows of stations
    max_cycles: int = _AUTOMATIC  # DEFAULT_ROUNDS
    stations: np.ndarray | None = None  # (n_stations, 2) x, y
    clients: np.ndarray | None = None  # (n_clients, 4) x, y, laxity, bandwidth
    side: float = 5.0  # of the square in which positions are drawn
    laxities: Sequence[int] = (2, 4, 8, 16, 32, 64)  # each client draws one
    bandwidths: ArrayLike | None = None  # b: each client draws one; the default is B
    capacity: float | Sequence[float] = 1.0  # B: one for all, or (n_stations,)
    speed: float = _AUTOMATIC  # distance per round: MOBILE_SPEED if mobile, else 0
    departure_rate: float = _AUTOMATIC  # per client and round: MOBILE_DEPARTURE_RATE, or 0
    arrival_gap: float = 0.7  # the mean, in the poisson scenario
    base_reward: float = 0.0  # Γ
    reallocation_cost: float = 1.0  # ρ
    channel_cost: float = 1.0  # η
    energy_cost: float = 1.0  # ε
    path_loss: float = 2.0  # δ
    idle_cost: float = 1.0  # ξ
    idle_threshold: float = 1.0  # κ
    congestion: float = 4.0  # how steeply the congestion reward's price rises
    forecast_rounds: int = 64  # the horizon of the load forecast

    def __post_init__(self) -> None:
        check_choice("scenario", self.scenario, SCENARIOS)
        check_choice("reward", self.reward, REWARDS)
        self._resolve_rounds()
        self._resolve_sizes()
        self._resolve_mobility()
        self._check_numbers()
        self._check_demands()
        self._reject_unused_options()

    def _resolve_rounds(self) -> None:
        self.is_extensible = self.max_cycles is None and self.is_single_wave
        if self.max_cycles is None:
            self.max_cycles = DEFAULT_ROUNDS
        check_count("max_cycles", self.max_cycles, 1, MAX_ROUNDS)
        check_count("forecast_rounds", self.forecast_rounds, 1, MAX_FORECAST_ROUNDS)

    def _resolve_sizes(self) -> None:
        if self.stations is not None:
            self.stations = validate_table("stations", self.stations, ("x", "y"), MAX_STATIONS)
        if self.clients is not None:
            columns = ("x", "y", "laxity", "bandwidth")
            self.clients = validate_table("clients", self.clients, columns, MAX_CLIENTS)
        self.n_stations = _resolve_count(
            "n_stations", self.n_stations, self.stations, DEFAULT_STATIONS, MAX_STATIONS
        )
        self.n_clients = _resolve_count(
            "n_clients", self.n_clients, self.clients, DEFAULT_CLIENTS, MAX_CLIENTS
        )
        check_count("n_clients × n_stations", self.n_clients * self.n_stations, 1, MAX_PAIRS)

    def _resolve_mobility(self) -> None:
        is_mobile = self.scenario == "mobile"
        if self.speed is None:
            self.speed = MOBILE_SPEED if is_mobile else 0.0
        if self.departure_rate is None:
            self.departure_rate = MOBILE_DEPARTURE_RATE if is_mobile else 0.0
        check_number("departure_rate", self.departure_rate, 0, 1)
        if self.departure_rate and self.is_single_wave:
            raise ValueError(
                f"the {self.scenario} scenario has its own departures: drop departure_rate"
            )
        if self._get_expected_departures() > MAX_ARRIVALS:
            raise ValueError(
                f"an episode would have more than {MAX_ARRIVALS:,} arrivals, the limit"
            )

    def _check_numbers(self) -> None:
        check_number("base_reward", self.base_reward, -1e15)
        check_number("path_loss", self.path_loss, 0, 8)
        check_number("congestion", self.congestion, 0, 100)
        for name in ("speed", "reallocation_cost", "channel_cost", "energy_cost", "idle_cost"):
            check_number(name, getattr(self, name))
        for name in ("side", "idle_threshold", "arrival_gap"):
            check_positive(name, getattr(self, name))

    def _check_demands(self) -> None:
        if np.shape(self.capacity) not in ((), (self.n_stations,)):
            raise ValueError(f"capacity must be one number, or {self.n_stations}: one per station")
        capacities = np.ravel(self.capacity).tolist()
        for capacity in capacities:
            check_positive("capacity", capacity)
        # An empty sequence is checked as None, which fails.
        for laxity in np.unique(self.get_laxity_choices()).tolist() or [None]:
            is_integer = isinstance(laxity, float) and laxity.is_integer()
            check_count("laxity", int(laxity) if is_integer else laxity, 1, MAX_LAXITY)
        max_capacity = max(capacities)
        for bandwidth in np.unique(self.get_bandwidth_choices()).tolist() or [None]:
            check_positive("bandwidth", bandwidth)
            if bandwidth > max_capacity:
                raise ValueError(
                    f"bandwidth {bandwidth:g} is above the capacity B of every station "
                    f"({min(capacities):g} to {max_capacity:g})"
                )

    def _reject_unused_options(self) -> None:
        if self.clients is not None:
            reject_options("together with clients", bandwidths=self.bandwidths)
            if tuple(np.ravel(self.laxities)) != Config.laxities:
                reject_options("together with clients", laxities=self.laxities)
        if self.arrival_gap != Config.arrival_gap and self.scenario != "poisson":
            raise ValueError('arrival_gap requires scenario="poisson"')

    @property
    def is_single_wave(self) -> bool:
        """Whether each slot has one client, which arrives and leaves within 2n rounds."""
        return self.scenario not in ("static", "mobile")

    def get_max_rounds(self) -> int:
        """Return a bound on the length of an episode."""
        if self.is_extensible:
            return max(self.max_cycles, 2 * self.n_clients)
        return self.max_cycles

    def get_capacities(self) -> np.ndarray:
        """Return the (n_stations,) channel capacities."""
        return np.full(self.n_stations, self.capacity, np.float64)

    def get_laxity_choices(self) -> np.ndarray:
        if self.clients is not None:
            return self.clients[:, LAXITY_COLUMN]
        return np.ravel(self.laxities)

    def get_bandwidth_choices(self) -> np.ndarray:
        if self.clients is not None:
            return self.clients[:, BANDWIDTH_COLUMN]
        return np.ravel(np.min(self.capacity) if self.bandwidths is None else self.bandwidths)

    def get_area(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (2,) lower and upper corners of the rectangle that contains the clients."""
        positions = [table[:, :2] for table in (self.stations, self.clients) if table is not None]
        if not positions:
            return np.zeros(2), np.full(2, self.side, np.float64)
        points = np.concatenate(positions)
        lower_corner = points.min(axis=0)
        upper_corner = points.max(axis=0)
        if (lower_corner == upper_corner).all():  # A single point gets a square around it.
            return lower_corner - self.side / 2, upper_corner + self.side / 2
        return lower_corner, upper_corner

    def _get_expected_departures(self) -> float:
        return self.departure_rate * self.n_clients * self.max_cycles

    def get_max_client_count(self) -> int:
        """Return a bound on an episode's clients: eight standard deviations above the mean."""
        expected = self._get_expected_departures()
        if expected == 0:
            return self.n_clients
        return self.n_clients + int(expected + 8 * expected**0.5 + 8)

    def get_max_record_count(self) -> int:
        """Return a bound on the rounds plus the clients that one env stores."""
        return self.get_max_rounds() + self.get_max_client_count()


def _resolve_count(
    name: str, count: int | None, table: np.ndarray | None, default: int, max_count: int
) -> int:
    """Return the validated count. If it is None, return the rows of table, or else default."""
    if count is None:
        count = default if table is None else len(table)
    elif table is not None and count != len(table):
        raise ValueError(f"{name} is {count}, but {len(table)} were given")
    check_count(name, count, 1, max_count)
    return int(count)
