"""The agent "marginal-gain", for every problem that registers a player."""

import copy
from functools import singledispatchmethod

import numpy as np

from agents.marginal_gain.online import OnlineMarginalGainPlayer
from agents.players.allocation import AllocationPlayer
from agents.players.base import Player
from agents.solvers.marginal_gain import allocate_by_marginal_gain
from agents.solvers.objective_option import ObjectiveSolver
from edgegym.validation import check_choice, reject_options
from eua_gym.core.instance import Instance, check_instance
from eua_gym.core.objectives import Objective
from eua_gym.online.simulator import OnlineSimulator
from eua_gym.simulator import Simulator
from eua_gym.static.simulator import StaticSimulator


class MarginalGainAgent(ObjectiveSolver):
    """Gives each user in turn the legal action, the cloud included, of the highest objective value.

    Args:
        objective: For static instances: any function (instance, allocation) -> float. The default
            is the env's objective, or the paper's R without an env.
        utilization_weight: The weight in R. The default is the env's, or 0.5.
        order: For static instances: "ascending" by demand, or "arrival". The default is the env's
            order, or ascending without an env.
    """

    name = "marginal-gain"
    accepts_functions = True
    accepts_lexicographic = False
    objective: Objective

    def __init__(
        self,
        *,
        objective: Objective | None = None,
        utilization_weight: float | None = None,
        order: str | None = None,
    ) -> None:
        check_choice("order", order, (None, "ascending", "arrival"))
        super().__init__(objective, utilization_weight)
        self.order = order
        self._static_options = {
            "objective": objective,
            "utilization_weight": utilization_weight,
            "order": order,
        }
        self._cloud_is_last_resort = False

    @property
    def sees_whole_instance(self) -> bool:
        """Sorting the users requires them all."""
        return self.order != "arrival"

    def allocate(self, instance: Instance) -> np.ndarray:
        """Return the (n_users,) server of each user; -1 is the cloud.

        Args:
            instance: The users and servers.
        """
        check_instance(instance)
        return allocate_by_marginal_gain(
            self.objective,
            instance,
            is_ascending=self.order != "arrival",
            cloud_is_last_resort=self._cloud_is_last_resort,
        )

    @singledispatchmethod
    def create_player(self, simulator: Simulator) -> Player:
        """Return the agent's player. A further problem registers its simulator here."""
        raise ValueError(f"{self.name} cannot play {simulator.problem_name}s")

    @create_player.register(StaticSimulator)
    def _create_static_player(self, simulator: StaticSimulator) -> Player:
        config = simulator.observation_config
        agent = copy.copy(self)
        agent.order = self.order or config.order
        agent._cloud_is_last_resort = config.cloud == "last_resort"
        return AllocationPlayer(simulator, agent)

    @create_player.register(OnlineSimulator)
    def _create_online_player(self, simulator: OnlineSimulator) -> Player:
        reject_options("in an online env, whose objective and order apply", **self._static_options)
        return OnlineMarginalGainPlayer(simulator)
