"""Resolves an online env's options into a source of traces."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgegym.validation import reject_options
from eua_gym.core.instance import RADIUS_COLUMN
from eua_gym.core.trace import Trace
from eua_gym.generators.scenario import Scenario, TableSource, call_generator
from eua_gym.generators.uniform import UniformUserGenerator
from eua_gym.observation import Bounds
from eua_gym.online.generator import DEFAULT_SPEED_RANGE, TraceGenerator
from eua_gym.protocols import Seed


@dataclass(frozen=True, eq=False, kw_only=True)
class TraceConfig:
    """The options that select an online env's traces. OnlineEnv documents them."""

    trace: Trace | str | os.PathLike | None = None
    generator: Callable[[np.random.Generator], Trace] | None = None
    mobile: bool = False
    n_users: int | None = None
    n_slots: int | None = None
    mean_duration: float | None = None
    speed_range: tuple[float, float] | None = None
    city: str | None = None
    server_fraction: float | None = None
    capacity_mean: float | None = None
    servers: TableSource | None = None
    radius: float | None = None
    capacity: float | Sequence[float] | None = None

    def __post_init__(self) -> None:
        options = self.get_server_options() | self.get_session_options()
        if self.generator is not None:
            reject_options("together with generator", trace=self.trace, **options)
        elif self.trace is not None:
            reject_options("together with trace", **options)
            if not isinstance(self.trace, Trace | str | os.PathLike):
                raise ValueError(
                    f"trace must be an eua_gym.Trace or its file, got {self.trace!r:.80}"
                )
        elif not self.mobile:
            reject_options("unless users move", speed_range=self.speed_range)

    def get_server_options(self) -> dict[str, Any]:
        """Return the options of Scenario that are set."""
        return _drop_unset(
            city=self.city,
            server_fraction=self.server_fraction,
            capacity_mean=self.capacity_mean,
            servers=self.servers,
            radius=self.radius,
            capacity=self.capacity,
        )

    def get_session_options(self) -> dict[str, Any]:
        """Return the options of TraceGenerator that are set."""
        return _drop_unset(
            n_users=self.n_users,
            n_slots=self.n_slots,
            mean_duration=self.mean_duration,
            speed_range=self.speed_range,
        )


def _drop_unset(**options: object) -> dict[str, object]:
    return {name: value for name, value in options.items() if value is not None}


def _check_costs_per_slot(city: Scenario) -> None:
    """Raise if a servers file has rents for another period. Generated slots have no length."""
    if city.cost_title is None:
        return
    from eua_gym.io.rents import is_cost_per_slot

    if not is_cost_per_slot(city.cost_title):
        raise ValueError(
            f"{city.config.servers}, column {city.cost_title!r}: a rent would be charged in every "
            "slot; divide it by the slots of its period, and title the column 'cost'"
        )


class OnlineScenario:
    """A source of traces: a generator, one fixed trace, or TraceGenerator on fixed servers."""

    def __init__(self, config: TraceConfig) -> None:
        self.config = config
        self.generator = config.generator
        self.fixed_problem: Trace | None = None
        self._city: Scenario | None = None
        if isinstance(config.trace, Trace):
            self.fixed_problem = config.trace
        elif config.trace is not None:
            self.fixed_problem = Trace.load(os.fspath(config.trace))
        elif config.generator is None:
            self._city = Scenario(**config.get_server_options())
            _check_costs_per_slot(self._city)
            users = self._city.generator
            assert isinstance(users, UniformUserGenerator)
            options = config.get_session_options()
            if config.mobile:
                options.setdefault("speed_range", DEFAULT_SPEED_RANGE)
            servers = users.servers.copy()
            if users.is_down is not None:
                # A trace has no status, so a down server keeps its row without radius or capacity.
                servers[users.is_down, RADIUS_COLUMN:] = 0
            self.generator = TraceGenerator(servers, server_costs=users.server_costs, **options)

    def sample(self, seed: Seed = None) -> Trace:
        """Return the trace of env.reset(seed=seed).

        Args:
            seed: An integer, a NumPy Generator, or None for fresh entropy.
        """
        if self.fixed_problem is not None:
            return self.fixed_problem
        return call_generator(self.generator, np.random.default_rng(seed), Trace)

    def compute_bounds(self) -> Bounds | None:
        """Return bounds that hold for all traces, or None if they are the user's."""
        return None if self._city is None else self._city.compute_bounds()
