"""Plays an agent that allocates a whole static instance at once."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from agents.players.base import (
    Outcome,
    ServerPlayer,
    Stopwatch,
    is_built_in,
    reset_agent,
)
from agents.protocols import Agent, Optimizer, Solver
from eua_gym import Instance, LinearObjective, score
from eua_gym.core.objectives import CompiledObjective, Objective
from eua_gym.core.rules import CLOUD
from eua_gym.simulator import Simulator
from eua_gym.static.simulator import StaticSimulator


def _count_served_users(instance: Instance, allocation: np.ndarray) -> float:
    return float(np.count_nonzero(allocation != CLOUD))


def _replace_user_code(objective: Objective | None) -> Objective | None:
    """Return an objective that requires the same compiled code, and calls no user's function."""
    if isinstance(objective, LinearObjective):
        return LinearObjective()
    if objective is None or isinstance(objective, CompiledObjective):
        return objective
    return _count_served_users


class AllocationPlayer(ServerPlayer[Instance]):
    """In an env, it allocates at the first step, and then replays that allocation."""

    simulator: StaticSimulator

    def __init__(self, simulator: Simulator, agent: Agent) -> None:
        if not isinstance(simulator, StaticSimulator):
            raise ValueError(
                f"{type(agent).__name__} allocates static instances, not {simulator.problem_name}s"
            )
        super().__init__(simulator)
        if isinstance(agent, Optimizer):
            agent = agent.adapt_to_objective(simulator.objective, simulator.is_objective_explicit)
        self.agent = agent
        self._solver = agent if isinstance(agent, Solver) else None

    def describe_agent(self) -> list[str]:
        agent = self.agent
        notes = ["sees whole instance"] if getattr(agent, "sees_whole_instance", True) else []
        has_other_objective = (
            isinstance(agent, Optimizer) and agent.objective != self.simulator.objective
        )
        if has_other_objective and self.simulator.is_objective_explicit:
            notes.append("optimizes another objective")
        return notes

    def check_objective(self) -> None:
        if isinstance(self.agent, Optimizer):
            self.agent.check_objective(self.simulator.objective)

    def warm_up(self, problem: Instance) -> None:
        """Run a built-in agent on a small instance."""
        # Two users on two servers that both cover them, with the problem's number of resources.
        instance = Instance(
            np.ones((2, problem.users.shape[1])), np.ones((2, problem.servers.shape[1]))
        )
        _ = instance.coverage
        if not is_built_in(self.agent):
            return
        agent = copy.copy(self.agent)
        if isinstance(agent, Optimizer):
            agent.objective = _replace_user_code(agent.objective)  # type: ignore[misc]
        # The start of a search may be a user's agent, which may require a subclass of Instance.
        with suppress(Exception):
            agent.allocate(instance)

    def play_problems(self, problems: Sequence[Instance]) -> Iterator[Outcome]:
        return map(self._play_instance, problems)

    def _play_instance(self, instance: Instance) -> Outcome:
        instance = copy.copy(instance)  # It has no cached coverage, so finding that is timed.
        columns: dict[str, float] = {"illegal_actions": 0}
        reset_agent(self.agent)
        with Stopwatch() as stopwatch:
            if self._solver is not None:
                solution = self._solver.solve(instance)
                allocation = solution.allocation
                columns |= {"proved": float(solution.proved), "bound": solution.bound}
            else:
                allocation = self.agent.allocate(instance)
        metrics = self.simulator.measure_allocation(instance, allocation)
        return Outcome(metrics | columns, np.asarray(allocation), stopwatch.seconds)

    def start_episode(self, problem: Instance) -> None:
        reset_agent(self.agent)
        self._allocation = np.asarray(self.agent.allocate(problem))
        score(problem, self._allocation)

    def select_server(self) -> int:
        return int(self._allocation[self.simulator.get_decision(0).user])
