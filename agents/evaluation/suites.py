"""Test suites: numbered problems of one env, and how an agent is measured on them."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import gymnasium
import numpy as np

from agents import registry
from agents.adapter import as_agent
from agents.envs import EnvFactory, make_env
from agents.episodes import create_player, get_simulator, play_through_env
from agents.players.base import Outcome, PlayerFactory
from agents.probes import probe_functions, probe_slot_functions
from agents.protocols import Agent
from agents.seeds import Stream, derive_episode_seed, make_rng
from edgegym.fingerprints import compute_fingerprint
from edgegym.user_code import import_object, is_import_path
from edgegym.validation import check_count, reject_options
from eua_gym import InfeasibleAllocation
from eua_gym.core.objectives import call_scalar_function
from eua_gym.env import SimulatorEnv, list_step_overrides
from eua_gym.online.slots import SlotFunction
from eua_gym.protocols import Problem

# Part of every problem's seed. A released version keeps its problems.
SUITE_VERSION = 1
PROBED_PROBLEM_COUNT = 3  # Per chunk.
type Row = dict[str, float]
type Metric = Callable[[Any, np.ndarray], float]


class Suite(ABC):
    """The test problems of one env. An agent is a source, as evaluate takes it, and its options."""

    seed: int
    default_size: int
    max_chunk_size: int
    fixed_size: int | None = None  # The number of problems, if they are not sampled.
    has_step_overrides = False  # Whether wrappers or a subclass's methods take part in an episode.

    @property
    def has_unprobed_code(self) -> bool:
        """Whether the rows depend on user code that compute_digest does not call."""
        return self.has_step_overrides

    def get_episode_seed(self, index: int) -> int:
        return derive_episode_seed(Stream.TEST, self.seed, SUITE_VERSION, index)

    @abstractmethod
    def get_shown_metrics(self) -> tuple[str, ...]:
        """Return the columns of a table, the main one first."""

    @abstractmethod
    def get_result_columns(self) -> set[str]:
        """Return every column that a row may have, apart from the user's metrics."""

    @abstractmethod
    def get_fractions(self) -> tuple[str, ...]:
        """Return the columns that tables show in percent."""

    @abstractmethod
    def get_cache_key(self) -> object:
        """Return the data that define the suite."""

    @abstractmethod
    def compute_digest(self, indices: range) -> str:
        """Return a digest of the problems at indices, and of how they are scored."""

    @abstractmethod
    def load_agent(self, source: object, options: Mapping[str, object]) -> object:
        """Return the agent, or raise ValueError."""

    @abstractmethod
    def describe_agent(self, agent: object, is_named: bool) -> list[str]:
        """Return the notes beside an agent in a table, or raise if it does not fit the env."""

    @abstractmethod
    def evaluate_agent(self, agent: object, indices: range) -> list[Row]:
        """Return a row for each of the problems at indices."""


class EUASuite(Suite):
    """The test problems of an EUA env: `problems` if given, else those of its scenario."""

    def __init__(
        self,
        env: str = "EUA-v0",
        options: Mapping[str, Any] | None = None,
        seed: int = 0,
        problems: Sequence[Problem] | None = None,
        metrics: Mapping[str, Metric] | None = None,
        slot_metrics: Mapping[str, SlotFunction] | None = None,
    ) -> None:
        check_count("seed", seed, 0)
        self.options = dict(options or {})
        self.seed = seed
        self.metrics = dict(metrics or {})
        prototype = make_env(env, **self.options)
        assert prototype.unwrapped.spec is not None
        self.env_factory = EnvFactory(prototype.unwrapped.spec.id)
        self.simulator = get_simulator(prototype)
        self.slot_metrics = dict(slot_metrics or {})
        self.simulator.set_slot_metrics(self.slot_metrics)
        self.has_step_overrides = bool(list_step_overrides(prototype))
        self.has_listed_problems = problems is not None
        prototype.close()
        self.default_size = self.simulator.default_test_size
        self.max_chunk_size = self.simulator.test_batch_size
        self.problems = problems
        if problems is not None:
            self._check_problems(problems)
        elif self.simulator.scenario.fixed_problem is not None:
            self.problems = [self.simulator.scenario.fixed_problem]
        if self.problems is not None:
            self.fixed_size = len(self.problems)

    def _list_problem_options(self) -> list[str]:
        return [field.name for field in fields(self.simulator.scenario.config)]

    def _check_problems(self, problems: Sequence[Problem]) -> None:
        unused = {name: self.options.get(name) for name in self._list_problem_options()}
        reject_options("together with a list of instances", **unused)
        problem_type = self.simulator.problem_type
        for index, problem in enumerate(problems):
            if not isinstance(problem, problem_type):
                raise ValueError(
                    f"instances[{index}] must be an eua_gym.{problem_type.__name__}, "
                    f"got {problem!r:.80}"
                )

    def get_problem(self, index: int) -> Any:
        """Return the Instance or Trace with that index."""
        if self.problems is not None:
            return self.problems[index]
        rng = make_rng(Stream.TEST, self.seed, SUITE_VERSION, index)
        return self.simulator.scenario.sample(rng)

    def get_shown_metrics(self) -> tuple[str, ...]:
        others = [name for name in self.simulator.info_names if name != "reward"]
        return ("reward", *others, *self.metrics, *self.slot_metrics)

    def get_result_columns(self) -> set[str]:
        return {*self.simulator.info_names, "illegal_actions", "seconds", "proved", "bound"}

    def get_fractions(self) -> tuple[str, ...]:
        fractions = self.simulator.get_fractions()
        if self.has_step_overrides:  # The rewards may have any scale.
            return tuple(name for name in fractions if name != "reward")
        return fractions

    def get_cache_key(self) -> object:
        return self.env_factory.spec, self.options, self.seed, [*self.metrics, *self.slot_metrics]

    def compute_digest(self, indices: range) -> str:
        problems = [self.get_problem(index) for index in indices]
        functions = [self.simulator.objective, *self.metrics.values()]
        values = probe_functions(functions, problems[:PROBED_PROBLEM_COUNT])
        if slot_functions := self.simulator.list_slot_functions():
            values += probe_slot_functions(slot_functions, problems[:PROBED_PROBLEM_COUNT])
        return compute_fingerprint((problems, values))

    def load_agent(self, source: object, options: Mapping[str, object]) -> object:
        agent = source
        if isinstance(source, str | os.PathLike):
            if not is_import_path(source) or isinstance(import_object(str(source)), type):
                return registry.load(source, **options)
            agent = registry.load(source)
        if not options:
            return agent
        if isinstance(agent, Agent | PlayerFactory):
            raise ValueError(f"options {dict(options)} cannot be applied to the object {agent!r}")
        return as_agent(agent, **options)  # type: ignore[arg-type]

    def describe_agent(self, agent: object, is_named: bool) -> list[str]:
        player = create_player(agent, self.simulator)
        if is_named:
            player.check_objective()
        if not self.has_step_overrides:
            return player.describe_agent()
        return player.describe_agent() + player.describe_wrapped_play()

    def evaluate_agent(self, agent: object, indices: range) -> list[Row]:
        problems = [self.get_problem(index) for index in indices]
        player = create_player(agent, self.simulator)
        player.warm_up(problems[0])
        if self.has_step_overrides:
            return self._play_through_env(agent, indices, problems)
        outcomes: list[Outcome] = []
        try:
            for outcome in player.play_problems(problems):
                outcomes.append(outcome)
        except InfeasibleAllocation as error:
            index = indices[len(outcomes)]
            raise InfeasibleAllocation(f"test instance {index}: {error}") from None
        return list(map(self._create_row, problems, outcomes, strict=True))

    def _create_row(self, problem: Problem, outcome: Outcome) -> Row:
        row = dict(outcome.metrics)
        for name in self.slot_metrics:
            row.setdefault(name, np.nan)  # A bound has no slots.
        for name, function in self.metrics.items():
            row[name] = np.nan
            if outcome.allocation is not None:
                row[name] = call_scalar_function(function, problem, outcome.allocation)
        return row | {"seconds": outcome.seconds}

    def _make_env_for(self, problem: Problem) -> gymnasium.Env:
        """Return a new env whose spaces fit problem."""
        if not (self.has_listed_problems and self.simulator.find_incompatibility(problem)):
            return self.env_factory.make_env(self.options)
        options = self.options | {self.simulator.problem_name: problem}
        return self.env_factory.make_env(options, omitted=self._list_problem_options())

    def _play_through_env(
        self, agent: object, indices: range, problems: Sequence[Problem]
    ) -> list[Row]:
        """One env plays all problems that fit its spaces, as in a loop of the user's."""
        rows = []
        env = self._make_env_for(problems[0])
        try:
            for index, problem in zip(indices, problems, strict=True):
                if self.has_listed_problems and get_simulator(env).find_incompatibility(problem):
                    env.close()
                    env = self._make_env_for(problem)
                rows.append(self._play_episode(agent, env, index, problem))
        finally:
            env.close()
        return rows

    def _play_episode(self, agent: object, env: gymnasium.Env, index: int, problem: Problem) -> Row:
        """A reset that supplies a problem of its own replaces a sampled one, but no listed one."""
        base_env = env.unwrapped
        assert isinstance(base_env, SimulatorEnv)
        simulator = base_env.simulator
        simulator.set_slot_metrics(self.slot_metrics)
        name = simulator.problem_name
        if reason := simulator.find_incompatibility(problem, check_bounds=False):
            raise ValueError(
                f"test {name} {index} does not fit the env's spaces: {reason}. Pass "
                'observation="candidates", which allows any shape.'
            )
        base_env.default_problem = problem
        options = {name: problem} if self.has_listed_problems else None
        player = create_player(agent, simulator)
        result = play_through_env(player, env, self.get_episode_seed(index), options)
        played_problem = simulator.get_problem(0)
        if self.has_listed_problems and played_problem != problem:
            raise ValueError(f"the env's reset replaced instances[{index}] by another {name}")
        metrics = simulator.compute_metrics()[0] | {
            "reward": result.total_reward,
            "illegal_actions": int(simulator.state.illegal_actions[0]),
        }
        outcome = Outcome(metrics, simulator.get_allocation(0), result.seconds)
        return self._create_row(played_problem, outcome)
