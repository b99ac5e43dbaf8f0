"""marginal-gain in the online envs: each decision maximizes the objective of its own slot."""

from collections.abc import Iterator, Sequence

import numpy as np

from agents.players.base import Outcome, ServerPlayer, Stopwatch
from eua_gym import CLOUD, Trace
from eua_gym.encoding import encode_server
from eua_gym.observation import ObservationConfig
from eua_gym.online.simulator import OnlineSimulator


def select_best_server(simulator: OnlineSimulator) -> int:
    """Return the legal server or CLOUD of the highest value. Of equals, the nearest server wins."""
    options = simulator.list_feasible_servers(0)
    if not options or simulator.observation_config.cloud != "last_resort":
        options.append(CLOUD)
    if len(options) == 1:
        return options[0]
    return options[int(np.argmax(simulator.evaluate_choices(0, options)))]


class OnlineMarginalGainPlayer(ServerPlayer[Trace]):
    simulator: OnlineSimulator

    def describe_agent(self) -> list[str]:
        return []

    def _start_replica(self, trace: Trace) -> OnlineSimulator:
        simulator = self.simulator.adapt_to_policy(ObservationConfig(observation="servers"), trace)
        simulator.reset([trace])
        return simulator

    def warm_up(self, problem: Trace) -> None:
        self._start_replica(problem).list_feasible_servers(0)

    def play_problems(self, problems: Sequence[Trace]) -> Iterator[Outcome]:
        return map(self._play_trace, problems)

    def _play_trace(self, trace: Trace) -> Outcome:
        with Stopwatch() as stopwatch:
            simulator = self._start_replica(trace)
            while not simulator.state.terminated[0]:
                simulator.state.actions[0] = encode_server(simulator, select_best_server(simulator))
                simulator.launch_step()
        metrics = simulator.compute_metrics()[0] | {"illegal_actions": 0}
        return Outcome(metrics, simulator.get_allocation(0), stopwatch.seconds)

    def start_episode(self, problem: Trace) -> None:
        """Do nothing, as the player has no state."""

    def select_server(self) -> int:
        return select_best_server(self.simulator)
