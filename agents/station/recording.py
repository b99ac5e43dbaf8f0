"""Records each client's actions in a station episode, for a user's metrics."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from pettingzoo.utils import BaseParallelWrapper

from edgegym.user_code import UserCodeError, convert_finite_number, get_callable_name
from station_gym import StationEnv
from station_gym.state import NO_CLIENT

type StationMetric = Callable[[StationEnv, pd.DataFrame], float]


class StepRecorder(BaseParallelWrapper):
    """Wraps a StationEnv without fixed_agents, for one episode."""

    env: StationEnv

    def __init__(self, env: StationEnv) -> None:
        super().__init__(env)
        self._rounds: list[dict[str, np.ndarray]] = []

    def step(self, actions: dict[str, int]) -> tuple[dict, dict, dict, dict, dict]:
        simulator = self.env.simulator
        state = simulator.state
        agents = list(self.env.agents)
        slots = np.flatnonzero(state.clients[0] != NO_CLIENT)  # In the order of agents.
        columns = {
            "round": np.full(len(slots), simulator.round_index),
            "client": state.clients[0, slots],
            "laxity": state.laxities[0, slots],
            "rounds_left": state.rounds_left[0, slots],
            "bandwidth": state.bandwidths[0, slots],
            "x": state.x[0, slots],
            "y": state.y[0, slots],
        }
        observations, rewards, terminations, truncations, infos = self.env.step(actions)
        columns["action"] = np.array([actions[agent] for agent in agents], np.int64)
        columns["reward"] = np.array([rewards[agent] for agent in agents])
        self._rounds.append(columns)
        return observations, rewards, terminations, truncations, infos

    def get_steps(self) -> pd.DataFrame:
        """Return a new table with a row for each round and each client that acted in it."""
        names = self._rounds[0]
        return pd.DataFrame(
            {name: np.concatenate([columns[name] for columns in self._rounds]) for name in names}
        )


def compute_station_metrics(
    metrics: Mapping[str, StationMetric], recorder: StepRecorder
) -> dict[str, float]:
    """Return the value of each of metrics on the recorder's finished episode."""
    values = {}
    for name, function in metrics.items():
        description = f"the station metric {name!r}, {get_callable_name(function)}(env, steps)"
        try:
            value = function(recorder.env, recorder.get_steps())
        except Exception as error:
            error.add_note(f"in {description}")
            raise
        number = convert_finite_number(value)
        if number is None:
            raise UserCodeError(f"{description}, must return a finite number, got {value!r:.200}")
        values[name] = number
    return values
