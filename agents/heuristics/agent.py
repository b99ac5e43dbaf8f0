"""The agent of a heuristic, for every problem that the heuristic applies to."""

from functools import singledispatchmethod

import numpy as np

from agents.heuristics.online import OnlineHeuristicPlayer
from agents.heuristics.static import allocate_with_heuristic
from agents.heuristics.table import HEURISTICS, STATIC_HEURISTICS
from agents.players.allocation import AllocationPlayer
from agents.players.base import Player
from edgegym.validation import check_choice, check_count, reject_options
from eua_gym.core.instance import Instance, check_instance
from eua_gym.online.simulator import OnlineSimulator
from eua_gym.simulator import Simulator
from eua_gym.static.simulator import StaticSimulator


class HeuristicAgent:
    """Assigns each user in turn to its best feasible server, if it has one.

    Args:
        name: A key of HEURISTICS.
        seed: Seeds the random heuristic.
        order: For static instances: "ascending" by demand, or "arrival". The default is ascending
            for mcf only, and arrival in an env with order="arrival".
    """

    def __init__(self, name: str, *, seed: int = 0, order: str | None = None) -> None:
        check_choice("name", name, HEURISTICS)
        check_count("seed", seed, 0)
        check_choice("order", order, (None, "ascending", "arrival"))
        self.name = name
        self.seed = seed
        self.order = order
        # Sorting the users requires them all.
        self.sees_whole_instance = order == "ascending" or (
            order is None and HEURISTICS[name].sorts_users
        )

    def _check_is_static(self) -> None:
        if self.name not in STATIC_HEURISTICS:
            raise ValueError(f"{self.name} plays traces in an online env, not static instances")

    def allocate(self, instance: Instance) -> np.ndarray:
        """Return the (n_users,) server of each user; -1 is the cloud.

        Args:
            instance: The users and servers.
        """
        self._check_is_static()
        check_instance(instance)
        return allocate_with_heuristic(self.name, instance, self.sees_whole_instance, self.seed)

    @singledispatchmethod
    def create_player(self, simulator: Simulator) -> Player:
        """Return the heuristic's player. A further problem registers its simulator here."""
        raise ValueError(f"{self.name} cannot play {simulator.problem_name}s")

    @create_player.register(StaticSimulator)
    def _create_static_player(self, simulator: StaticSimulator) -> Player:
        self._check_is_static()
        agent = self
        if self.order is None and simulator.observation_config.order == "arrival":
            agent = HeuristicAgent(self.name, seed=self.seed, order="arrival")
        return AllocationPlayer(simulator, agent)

    @create_player.register(OnlineSimulator)
    def _create_online_player(self, simulator: OnlineSimulator) -> Player:
        reject_options("in an online env, where users go in the trace's order", order=self.order)
        return OnlineHeuristicPlayer(simulator, self.name, self.seed)
