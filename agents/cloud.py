"""The baseline that serves nobody, for every EUA problem and objective."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import gymnasium
import numpy as np

from agents.evaluation.marks import MASK_NOTE
from agents.players.base import ActionSelector, Outcome, Player, ServerPlayer
from eua_gym.core.instance import Instance, check_instance
from eua_gym.core.rules import CLOUD
from eua_gym.observation import ObservationConfig
from eua_gym.protocols import Problem
from eua_gym.simulator import Simulator


class CloudPlayer(ServerPlayer[Problem]):
    """Takes the cloud's action in every step. If it is masked, the env counts an illegal action."""

    def __init__(self, simulator: Simulator) -> None:
        super().__init__(simulator)
        # The candidate observation takes problems of any shape.
        config = ObservationConfig(
            observation="candidates", cloud=simulator.observation_config.cloud
        )
        self._own_simulator = simulator.adapt_to_policy(config)

    def describe_agent(self) -> list[str]:
        is_masked = self.simulator.observation_config.cloud == "last_resort"
        return [MASK_NOTE] if is_masked else []

    def warm_up(self, problem: Problem) -> None:
        """Do nothing, as no time is measured."""

    def play_problems(self, problems: Sequence[Problem]) -> Iterator[Outcome]:
        return map(self._play_problem, problems)

    def _play_problem(self, problem: Problem) -> Outcome:
        simulator = self._own_simulator
        simulator.reset([problem])
        simulator.state.actions[0] = simulator.action_count - 1
        while not simulator.state.terminated[0]:
            simulator.launch_step()
        illegal_count = int(simulator.state.illegal_actions[0])
        metrics = simulator.compute_metrics()[0] | {"illegal_actions": illegal_count}
        return Outcome(metrics, simulator.get_allocation(0), seconds=0.0)

    def start_episode(self, problem: Problem) -> None:
        """Do nothing, as the player has no state."""

    def select_server(self) -> int:
        return CLOUD

    @contextmanager
    def control_env(self, env: gymnasium.Env) -> Iterator[ActionSelector]:
        with super().control_env(env) as select_action:
            yield select_action
        simulator = self.simulator
        if simulator.state.info[0, simulator.info_names.index("allocated")] > 0:
            warnings.warn(
                "the result of the agent 'cloud' has served users: its actions were replaced by a "
                "wrapper, or by a replay that does not allow rejection",
                stacklevel=1,
            )


class CloudAgent:
    """Leaves every user in the cloud, even where the env masks that action."""

    sees_whole_instance = False

    def allocate(self, instance: Instance) -> np.ndarray:
        """Return (n_users,) times -1, the cloud.

        Args:
            instance: The users and servers.
        """
        check_instance(instance)
        return np.full(instance.n_users, CLOUD)

    def create_player(self, simulator: Simulator) -> Player:
        return CloudPlayer(simulator)
