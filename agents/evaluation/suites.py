"""Test suites: numbered problems of one env, and how an agent is measured on them."""

import inspect
import time
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import gymnasium

from agents.adapter import as_agent
from agents.envs import PROBLEM_OPTIONS, STATION_IDS, make_simulator
from agents.evaluation.results import FRACTIONS
from agents.protocols import Agent, EpisodeAgent, ObjectiveAware, Solver, StationAgent, TraceSolver
from agents.seeds import Stream, derive_episode_seed, make_rng
from edgegym.fingerprints import compute_fingerprint
from edgegym.validation import check_count, reject_options
from eua_gym import InfeasibleAllocation, Instance, UtilizationObjective, score
from eua_gym.core.objectives import call_scalar_function

# Part of every problem's seed. A released version keeps its problems.
SUITE_VERSION = 1
type Row = dict[str, float]


class EUASuite:
    """The test instances of a static EUA env: `problems` if given, else those of its scenario."""

    problem = "static"
    default_size, max_chunk_size = 1000, 250
    builtin_metrics: tuple[str, ...] = ("reward", *FRACTIONS[:3])

    def __init__(
        self,
        env: str = "EUA-v0",
        options: Mapping[str, Any] | None = None,
        seed: int = 0,
        problems: Sequence[Any] | None = None,
        metrics: Mapping[str, Any] | None = None,
    ) -> None:
        check_count("seed", seed, 0)
        self.env, self.options, self.seed = env, dict(options or {}), seed
        self.problems, self.metrics = problems, dict(metrics or {})
        simulator = make_simulator(env, **self.options)
        self.scenario, self.objective = simulator.scenario, simulator.objective
        registered = gymnasium.spec(env.rpartition(":")[2]).kwargs | self.options
        # These options define an agent's env for any problem.
        self.env_options = {k: v for k, v in registered.items() if k not in PROBLEM_OPTIONS}
        if problems is not None:
            unused = {name: self.options[name] for name in PROBLEM_OPTIONS & self.options.keys()}
            reject_options("together with a list of instances", **unused)
            for index, problem in enumerate(problems):
                if not isinstance(problem, simulator.problem_type):
                    expected = f"eua_gym.{simulator.problem_type.__name__}"
                    raise ValueError(
                        f"instances[{index}] must be an {expected}, got {problem!r:.80}"
                    )
        elif self.scenario.fixed_problem is not None:
            self.problems = [self.scenario.fixed_problem]
        reserved = {*self.builtin_metrics, "agent", "instance", "seconds", "proved", "bound"}
        for name, function in self.metrics.items():
            if name in reserved or not callable(function):
                raise ValueError(f"metrics[{name!r}] must be a function with a name of its own")

    def get_shown_metrics(self) -> tuple[str, ...]:
        return (*self.builtin_metrics, *self.metrics)

    def get_fractions(self) -> tuple[str, ...]:
        return FRACTIONS if isinstance(self.objective, UtilizationObjective) else FRACTIONS[:3]

    def get_agent_kwargs(self) -> dict[str, Any]:
        """Return the options that an agent gets if it has parameters of those names."""
        kwargs = {"order": "arrival"} if self.env_options.get("order") == "arrival" else {}
        if "objective" in self.env_options:
            return kwargs | {"objective": self.objective}
        return kwargs | {"utilization_weight": self.objective.utilization_weight}

    def get_cache_key(self) -> Any:
        return self.problem, self.seed, self.options, self.env_options, self.metrics

    def compute_digest(self, indices: range) -> str:
        """Return a digest of the content of the problems at indices."""
        return compute_fingerprint([self.get_problem(index) for index in indices])

    def get_problem(self, index: int) -> Any:
        if self.problems is not None:
            return self.problems[index]
        return self.scenario.sample(make_rng(Stream.TEST, self.seed, SUITE_VERSION, index))

    def wrap_agent(self, agent: Any, options: Mapping[str, Any]) -> Any:
        """Return an agent for this suite. options apply to a bare policy, through as_agent."""
        if not isinstance(agent, Agent | EpisodeAgent | TraceSolver):
            return as_agent(agent, **options)
        if options:
            raise ValueError(f"options {dict(options)} cannot be applied to the object {agent!r}")
        return agent

    def describe_agent(self, agent: Any) -> list[str]:
        sees_whole_instance = getattr(agent, "sees_whole_instance", True)
        if isinstance(agent, EpisodeAgent):
            options = getattr(agent, "env_options", {}) | self.env_options
            sees_whole_instance = options.get("order") != "arrival" or options.get("observe_users")
        notes = ["sees whole instance"] if sees_whole_instance else []
        is_other = isinstance(agent, ObjectiveAware) and agent.objective != self.objective
        return notes + ["optimizes another objective"] * (
            is_other and "objective" in self.env_options
        )

    def warm_up(self, agent: Any) -> None:
        """Load a built-in agent's compiled code before the timing starts."""
        if isinstance(agent, EpisodeAgent):
            agent.play_episodes([self.get_problem(0)], self.env_options)
        elif "objective" not in self.env_options:
            agent.allocate(Instance([[0, 0, 1, 1, 1, 1]] * 2, [[0, 0, 1, 1, 1, 1, 1]] * 2))

    def evaluate_agent(self, agent: Any, indices: range) -> list[Row]:
        if not isinstance(agent, EpisodeAgent):
            return [self._evaluate_problem(agent, index) for index in indices]
        rows, is_batched = [], getattr(agent, "is_batched", True)
        problems = [(index, self.get_problem(index)) for index in indices]
        for _, group in groupby(problems, lambda p: p[1].servers.shape if is_batched else p[0]):
            batch = [problem for _, problem in group]
            start_time = time.perf_counter()
            simulator = agent.play_episodes(batch, self.env_options)
            seconds = (time.perf_counter() - start_time) / len(batch)
            for env, illegal_count in enumerate(simulator.state.illegal_actions.tolist()):
                row = self._measure_episode(simulator, env)
                rows.append(row | {"illegal_actions": illegal_count, "seconds": seconds})
        return rows

    def _measure_episode(self, simulator: Any, env_index: int) -> Row:
        return self._measure(simulator.get_problem(env_index), simulator.get_allocation(env_index))

    def _compute_user_metrics(self, problem: Any, allocation: Any) -> Row:
        return {k: call_scalar_function(f, problem, allocation) for k, f in self.metrics.items()}

    def _measure(self, instance: Instance, allocation: Any) -> Row:
        is_default = isinstance(self.objective, UtilizationObjective)
        row = vars(
            score(instance, allocation, self.objective.utilization_weight if is_default else 0.5)
        )
        if not is_default:
            row = row | {"reward": call_scalar_function(self.objective, instance, allocation)}
        return row | self._compute_user_metrics(instance, allocation)

    def _evaluate_problem(self, agent: Any, index: int) -> Row:
        sampled = self.get_problem(index)
        # A copy has no cached coverage, so finding it counts toward the time.
        instance = Instance(sampled.users, sampled.servers, sampled.server_costs)
        start_time = time.perf_counter()
        solution = agent.solve(instance) if isinstance(agent, Solver) else None
        allocation = solution.allocation if solution else agent.allocate(instance)
        row = {"illegal_actions": 0, "seconds": time.perf_counter() - start_time}
        if solution:
            row |= {"proved": float(solution.proved), "bound": solution.bound}
        try:
            return self._measure(instance, allocation) | row
        except InfeasibleAllocation as error:
            raise InfeasibleAllocation(f"test instance {index}: {error}") from None


class OnlineSuite(EUASuite):
    """The test traces of an online EUA env."""

    problem = "online"
    default_size, max_chunk_size = 100, 50
    builtin_metrics = (
        *("reward", "allocated", "servers_used"),
        *("rejected_arrivals", "migrations_per_user", "mean_distance"),
    )

    def get_fractions(self) -> tuple[str, ...]:
        return FRACTIONS if self.objective.user_value == 1 else FRACTIONS[:3]

    def get_agent_kwargs(self) -> dict[str, Any]:
        return {}

    def wrap_agent(self, agent: Any, options: Mapping[str, Any]) -> Any:
        agent = super().wrap_agent(agent, options)
        if not isinstance(agent, EpisodeAgent | TraceSolver):
            raise ValueError(f"{type(agent).__name__} allocates static instances, not traces")
        return agent

    def describe_agent(self, agent: Any) -> list[str]:
        reads_durations = getattr(agent, "env_options", {}).get("observe_duration")
        return list(getattr(agent, "notes", ["reads durations"] if reads_durations else []))

    def warm_up(self, agent: Any) -> None:
        if isinstance(agent, EpisodeAgent):
            agent.play_episodes([self.get_problem(0).select_users(slice(1))], self.env_options)

    def _measure_episode(self, simulator: Any, env_index: int) -> Row:
        row = dict(zip(simulator.info_names, simulator.state.info[env_index].tolist(), strict=True))
        trace, allocation = simulator.get_problem(env_index), simulator.get_allocation(env_index)
        return row | self._compute_user_metrics(trace, allocation)

    def _evaluate_problem(self, agent: Any, index: int) -> Row:
        start_time = time.perf_counter()
        simulator, row = agent.solve_trace(self.get_problem(index), self.env_options)
        row["seconds"] = time.perf_counter() - start_time
        unknown = dict.fromkeys(self.get_shown_metrics(), float("nan"))
        return (self._measure_episode(simulator, 0) if simulator else unknown) | row


class StationSuite:
    """Ratios cover the second half of each episode. Deadline misses cover all of it."""

    problem, problems = "station", None
    default_size, max_chunk_size = 20, 5

    def __init__(self, options: Mapping[str, Any] | None = None, seed: int = 0) -> None:
        from station_gym import Config

        check_count("seed", seed, 0)
        self.options, self.seed = dict(options or {}), seed
        for name in self.options.keys() - Config.__dataclass_fields__.keys():
            raise ValueError(f"bad option for station: an evaluation has no option {name!r}")
        self.config = Config(**self.options)

    def make_env(self) -> Any:
        import station_gym

        return station_gym.parallel_env(**self.options)

    def get_shown_metrics(self) -> tuple[str, ...]:
        return "alpha", "alpha_total", "beta_total", "gamma_total", "deadline_misses", "mean_reward"

    def get_fractions(self) -> tuple[str, ...]:
        return ()

    def get_agent_kwargs(self) -> dict[str, Any]:
        return {name: getattr(self.config, name) for name in ("n_clients", "reallocation_cost")}

    def get_cache_key(self) -> Any:
        return self.problem, self.seed, self.options

    def compute_digest(self, indices: range) -> str:
        return ""  # The cache key determines the episodes.

    def get_episode_seed(self, index: int) -> int:
        return derive_episode_seed(Stream.TEST, self.seed, SUITE_VERSION, index)

    def wrap_agent(self, agent: Any, options: Mapping[str, Any]) -> StationAgent:
        if not isinstance(agent, StationAgent) or isinstance(agent, Agent):
            raise ValueError(f"{agent!r} is not a station agent, which has act(observations)")
        if options:
            raise ValueError(f"options {dict(options)} cannot be applied to the object {agent!r}")
        return agent

    def describe_agent(self, agent: Any) -> list[str]:
        return list(getattr(agent, "notes", ()))

    def warm_up(self, agent: StationAgent) -> None:
        agent.act(self.make_env().reset(seed=0)[0])

    def evaluate_agent(self, agent: Any, indices: range) -> list[Row]:
        env = self.make_env()
        return [self._play_episode(env, agent, self.get_episode_seed(index)) for index in indices]

    def _play_episode(self, env: Any, agent: Any, seed: int) -> Row:
        observations, seconds = env.reset(seed=seed)[0], 0.0
        if hasattr(agent, "reset"):
            takes_episode = "episode" in inspect.signature(agent.reset).parameters
            agent.reset(**{"episode": seed} if takes_episode else {})
        while env.agents:
            current = {client: observations[client] for client in env.agents}
            start_time = time.perf_counter()
            actions = agent.act(current)
            seconds += time.perf_counter() - start_time
            observations = env.step(actions)[0]
        episode = env.metrics()
        second_half = env.metrics(len(episode.series["alpha"]) // 2)
        row = {name: value for name, value in vars(second_half).items() if name != "series"}
        row |= {"deadline_misses": episode.deadline_misses, "mean_reward": episode.mean_reward}
        if hasattr(agent, "compute_report"):
            series = second_half.series
            row |= agent.compute_report(series["channel_bound"][series["clients"] > 0])
        return row | {"seconds": seconds}


type Suite = EUASuite | StationSuite


def make_suite(
    env: str, options: Mapping[str, Any], seed: int, problems: Any = None, metrics: Any = None
) -> Suite:
    if env in STATION_IDS:
        reject_options(
            "with the station env", **{"a list of instances": problems, "metrics": metrics}
        )
        return StationSuite(options, seed)
    is_static = make_simulator(env, **options).problem_type is Instance
    return (EUASuite if is_static else OnlineSuite)(env, options, seed, problems, metrics)
