"""The validated options of station assignment."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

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
MAX_CLIENTS, MAX_STATIONS, MAX_ROUNDS, MAX_LAXITY = 1_000_000, 10_000, 1_000_000, 2**24
MAX_PAIRS = 50_000_000  # clients × stations, over all envs
MAX_ARRIVALS = 5_000_000
DEFAULT_ROUNDS = 1024


@dataclass(kw_only=True, eq=False)
class Config:
    """The env's options, with their defaults resolved. StationEnv documents each one."""

    scenario: str = "mobile"
    reward: str = "paper"
    n_clients: Any = None  # 100, or the rows of clients
    n_stations: Any = None  # 10, or the rows of stations
    max_cycles: Any = None  # 1,024
    stations: Any = None  # (n_stations, 2) x, y
    clients: Any = None  # (n_clients, 4) x, y, laxity, bandwidth
    side: float = 5.0  # of the square in which positions are drawn
    laxities: Sequence[int] = (2, 4, 8, 16, 32, 64)  # each client draws one
    bandwidths: Any = None  # b: each client draws one; the default is B
    capacity: Any = 1.0  # B: one for all, or (n_stations,)
    speed: Any = None  # distance per round: 0.01 if mobile, else 0
    departure_rate: Any = None  # per client and round: 1/512 if mobile, else 0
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
        self.is_extensible = self.max_cycles is None and self.is_single_wave
        self.max_cycles = DEFAULT_ROUNDS if self.max_cycles is None else self.max_cycles
        check_count("max_cycles", self.max_cycles, 1, MAX_ROUNDS)
        check_count("forecast_rounds", self.forecast_rounds, 1, 1024)
        if self.stations is not None:
            self.stations = validate_table("stations", self.stations, ("x", "y"), MAX_STATIONS)
        if self.clients is not None:
            columns = ("x", "y", "laxity", "bandwidth")
            self.clients = validate_table("clients", self.clients, columns, MAX_CLIENTS)
        self.n_stations = _resolve_count(
            "n_stations", self.n_stations, self.stations, 10, MAX_STATIONS
        )
        self.n_clients = _resolve_count("n_clients", self.n_clients, self.clients, 100, MAX_CLIENTS)
        check_count("n_clients × n_stations", self.n_clients * self.n_stations, 1, MAX_PAIRS)

        mobile = self.scenario == "mobile"
        self.speed = 0.01 * mobile if self.speed is None else self.speed
        self.departure_rate = mobile / 512 if self.departure_rate is None else self.departure_rate
        check_number("departure_rate", self.departure_rate, 0, 1)
        if self.departure_rate and self.is_single_wave:
            raise ValueError(
                f"the {self.scenario} scenario has its own departures: drop departure_rate"
            )
        if self.departure_rate * self.n_clients * self.max_cycles > MAX_ARRIVALS:
            raise ValueError(
                f"an episode would have more than {MAX_ARRIVALS:,} arrivals, the limit"
            )
        check_number("base_reward", self.base_reward, -1e15)
        check_number("path_loss", self.path_loss, 0, 8)
        check_number("congestion", self.congestion, 0, 100)
        for name in ("speed", "reallocation_cost", "channel_cost", "energy_cost", "idle_cost"):
            check_number(name, getattr(self, name))
        for name in ("side", "idle_threshold", "arrival_gap"):
            check_positive(name, getattr(self, name))
        self._check_demands()
        if self.clients is not None:
            reject_options("together with clients", bandwidths=self.bandwidths)
            if tuple(np.ravel(self.laxities)) != Config.laxities:
                reject_options("together with clients", laxities=self.laxities)
        if self.arrival_gap != Config.arrival_gap and self.scenario != "poisson":
            raise ValueError('arrival_gap requires scenario="poisson"')

    def _check_demands(self) -> None:
        if np.shape(self.capacity) not in ((), (self.n_stations,)):
            raise ValueError(f"capacity must be one number, or {self.n_stations}: one per station")
        for capacity in np.ravel(self.capacity).tolist():
            check_positive("capacity", capacity)
        for laxity in np.unique(self.get_laxity_choices()).tolist() or [None]:
            is_integer = isinstance(laxity, float) and laxity.is_integer()
            check_count("laxity", int(laxity) if is_integer else laxity, 1, MAX_LAXITY)
        min_capacity = float(np.min(self.capacity))
        for bandwidth in np.unique(self.get_bandwidth_choices()).tolist() or [None]:
            check_positive("bandwidth", bandwidth)
            if bandwidth > np.max(self.capacity):
                raise ValueError(
                    f"bandwidth {bandwidth:g} is above the capacity B of every station "
                    f"({min_capacity:g} to {np.max(self.capacity):g})"
                )

    @property
    def is_single_wave(self) -> bool:
        """Whether each slot has one client, which arrives and leaves within 2n rounds."""
        return self.scenario not in ("static", "mobile")

    def get_max_rounds(self) -> int:
        """Return a bound on the length of an episode."""
        return max(self.max_cycles, 2 * self.n_clients * self.is_extensible)

    def get_capacities(self) -> np.ndarray:
        """Return the (n_stations,) channel capacities."""
        return np.full(self.n_stations, self.capacity, np.float64)

    def get_laxity_choices(self) -> np.ndarray:
        return np.ravel(self.laxities) if self.clients is None else self.clients[:, 2]

    def get_bandwidth_choices(self) -> np.ndarray:
        if self.clients is not None:
            return self.clients[:, 3]
        return np.ravel(np.min(self.capacity) if self.bandwidths is None else self.bandwidths)

    def get_area(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (2,) corners of the rectangle in which clients appear and move."""
        tables = [table[:, :2] for table in (self.stations, self.clients) if table is not None]
        points = np.concatenate(tables or [[[0, 0], [self.side, self.side]]])
        if not np.ptp(points, axis=0).any():  # one point: a square around it
            return points[0] - self.side / 2, points[0] + self.side / 2
        return points.min(axis=0).astype(float), points.max(axis=0).astype(float)

    def get_max_client_count(self) -> int:
        """Return a bound on an episode's clients: eight standard deviations above the mean."""
        expected = self.departure_rate * self.n_clients * self.max_cycles
        return self.n_clients + (int(expected + 8 * expected**0.5 + 8) if expected else 0)


def _resolve_count(name: str, value: Any, table: Any, default: int, max_count: int) -> int:
    if table is not None and value not in (None, len(table)):
        raise ValueError(f"{name} is {value}, but {len(table)} were given")
    count = (default if table is None else len(table)) if value is None else value
    check_count(name, count, 1, max_count)
    return int(count)
