"""marginal-gain in the online envs: each decision maximizes the objective of its own slot."""

from collections.abc import Iterator, Sequence

from agents.players.base import Outcome, ServerPlayer, Stopwatch
from eua_gym import Trace
from eua_gym.encoding import encode_server
from eua_gym.observation import ObservationConfig
from eua_gym.online.simulator import OnlineSimulator


def select_best_server(simulator: OnlineSimulator) -> int:
    """Return the legal server or CLOUD of the highest value. Of equals, the nearest server wins."""
    servers = simulator.list_choices(0)
    if len(servers) == 1:
        return servers.item()
    return servers.item(simulator.evaluate_choices(0, servers).argmax())


class OnlineMarginalGainPlayer(ServerPlayer[Trace]):
    simulator: OnlineSimulator

    def describe_agent(self) -> list[str]:
        return []

    def _start_replica(self, trace: Trace) -> OnlineSimulator:
        simulator = self.simulator.adapt_to_policy(ObservationConfig(observation="servers"), trace)
        simulator.reset([trace])
        return simulator

    def warm_up(self, problem: Trace) -> None:
        simulator = self._start_replica(problem)
        simulator.evaluate_choices(0, simulator.list_choices(0))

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
