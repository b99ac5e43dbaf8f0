"""Resolves an online env's options into a source of traces."""

import os
from typing import Any

import numpy as np

from edgegym.validation import reject_options
from eua_gym.core.trace import Trace
from eua_gym.generators.scenario import Scenario, call_generator
from eua_gym.online.generator import DEFAULT_SPEED_RANGE, TraceGenerator


class OnlineScenario:
    """A source of traces: a generator, one fixed trace, or TraceGenerator on fixed servers.

    Args:
        trace: A Trace or its file, or None.
        generator: A function from a NumPy Generator to a trace, or None.
        mobile: Whether generated users move.
        server_options: Options of Scenario that select the servers.
        session_options: Options of TraceGenerator. In both dicts, None selects the default.
    """

    def __init__(
        self,
        trace: Any,
        generator: Any,
        mobile: bool,
        server_options: dict[str, Any],
        session_options: dict[str, Any],
    ) -> None:
        self.generator, self.bounds = generator, None
        self.fixed_problem = (
            Trace.load(os.fspath(trace)) if isinstance(trace, str | os.PathLike) else trace
        )
        if generator is not None:
            reject_options(
                "together with generator", trace=trace, **server_options, **session_options
            )
        elif trace is not None:
            reject_options("together with trace", **server_options, **session_options)
            if not isinstance(self.fixed_problem, Trace):
                raise ValueError(f"trace must be an eua_gym.Trace or its file, got {trace!r:.80}")
        else:
            if not mobile:
                reject_options("unless users move", speed_range=session_options["speed_range"])
            options = {"speed_range": DEFAULT_SPEED_RANGE} if mobile else {}
            options |= {name: value for name, value in session_options.items() if value is not None}
            city = Scenario(**{k: v for k, v in server_options.items() if v is not None})
            servers, costs = city.generator.servers, city.generator.server_costs
            self.generator = TraceGenerator(servers, server_costs=costs, **options)  # type: ignore[arg-type]
            self.bounds = city.compute_bounds()

    def sample(self, seed: Any = None) -> Trace:
        """Return the trace of env.reset(seed=seed).

        Args:
            seed: An integer, a NumPy Generator, or None for fresh entropy.
        """
        return self.fixed_problem or call_generator(
            self.generator, np.random.default_rng(seed), Trace
        )
