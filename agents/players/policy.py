"""Plays an agent that maps observations to actions."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from agents.players.base import (
    ActionSelector,
    Outcome,
    Player,
    Stopwatch,
    check_action_space,
    convert_to_action,
)
from edgegym.validation import validate_actions
from eua_gym import Instance, Scenario
from eua_gym.core.instance import check_instance
from eua_gym.core.objectives import Objective
from eua_gym.encoding import decode_server
from eua_gym.env import SimulatorEnv
from eua_gym.feature_observation import count_features
from eua_gym.observation import ObservationConfig
from eua_gym.protocols import Problem
from eua_gym.simulator import Observation, Simulator
from eua_gym.static.simulator import StaticSimulator


class Policy(ABC):
    """An agent that acts on observations. It supplies its observation options and nothing else."""

    observation_config: ObservationConfig
    is_batched = False  # Whether act takes a batch of episodes.
    illegal_actions = 0  # Over all episodes. Each one sent its user to the cloud.

    @abstractmethod
    def act(self, observation: Observation, action_mask: np.ndarray | None = None) -> ArrayLike:
        """Return the action for an observation, or the (batch,) actions for a batch.

        Args:
            observation: As the env gives it.
            action_mask: A bool mask that replaces the observation's, from a wrapper.
        """

    @abstractmethod
    def reset(self) -> None:
        """Start an episode, or a batch of them."""

    def get_default_objective(self) -> Objective | None:
        """Return the objective that allocate shows the policy. None is the paper's R."""
        return None

    def create_player(self, simulator: Simulator) -> Player:
        return PolicyPlayer(simulator, self)

    def allocate(self, instance: Instance) -> np.ndarray:
        """Return the (n_users,) server of each user; -1 is the cloud.

        Args:
            instance: The users and servers.
        """
        check_instance(instance)
        simulator = StaticSimulator(
            Scenario(instance=instance), self.observation_config, self.get_default_objective()
        )
        return self.run_episodes(simulator, [instance]).get_allocation(0)

    def warm_up(self, simulator: Simulator, problem: Problem) -> None:
        """Load the compiled code of run_episodes, without any side effect on the policy."""
        simulator.replicate(1).reset([problem])

    def run_episodes(self, simulator: Simulator, problems: Sequence[Problem]) -> Simulator:
        """Play problems to their ends in a replica of simulator, and return that replica.

        Args:
            simulator: It must have the policy's observation.
            problems: Several only if is_batched.
        """
        batch = simulator.replicate(len(problems))
        batch.reset(problems)
        self.reset()
        rows = slice(None) if self.is_batched else 0
        while not batch.state.terminated.all():
            observation = {key: array[rows].copy() for key, array in batch.buffers.items()}
            batch.state.actions[:] = _validate_actions(self.act(observation), batch)
            batch.launch_step()
        self.illegal_actions += int(batch.state.illegal_actions.sum())
        return batch


def _validate_actions(actions: ArrayLike, simulator: Simulator) -> np.ndarray:
    """Return actions as int64. They may have any shape with one element per env."""
    count = simulator.num_envs
    shape = np.shape(actions) if np.size(actions) == count else (count,)
    return validate_actions(actions, shape, simulator.action_count - 1).ravel()


class PolicyPlayer(Player):
    """Gives a policy the observation of its training, for the env's problem and objective."""

    def __init__(self, simulator: Simulator, policy: Policy) -> None:
        super().__init__(simulator)
        self.policy = policy
        try:
            self._policy_simulator = simulator.adapt_to_policy(policy.observation_config)
        except ValueError as error:
            raise ValueError(f"the policy's observation does not fit this env: {error}") from error

    def describe_agent(self) -> list[str]:
        return self._policy_simulator.describe_foresight()

    def _get_simulator_for(self, problem: Problem) -> Simulator:
        if self._policy_simulator.find_incompatibility(problem, check_bounds=False):
            config = self.policy.observation_config
            self._policy_simulator = self.simulator.adapt_to_policy(config, problem)
        return self._policy_simulator

    def warm_up(self, problem: Problem) -> None:
        self.policy.warm_up(self._get_simulator_for(problem), problem)

    def play_problems(self, problems: Sequence[Problem]) -> list[Outcome]:
        if not self.policy.is_batched:
            return [self._play_batch([problem])[0] for problem in problems]
        groups = groupby(problems, self._get_observation_shape)
        return [outcome for _, group in groups for outcome in self._play_batch(list(group))]

    def _get_observation_shape(self, problem: Problem) -> tuple[int, ...]:
        observes_users = self._policy_simulator.observation_config.observe_users
        user_count = len(problem.users) if observes_users else 0
        return (*problem.servers.shape, user_count, *count_features(problem))

    def _play_batch(self, problems: Sequence[Problem]) -> list[Outcome]:
        with Stopwatch() as stopwatch:
            batch = self.policy.run_episodes(self._get_simulator_for(problems[0]), problems)
        illegal_counts = batch.state.illegal_actions.tolist()
        return [
            Outcome(
                metrics | {"illegal_actions": illegal_counts[env]},
                batch.get_allocation(env),
                stopwatch.seconds / len(problems),
            )
            for env, metrics in enumerate(batch.compute_metrics())
        ]

    @contextmanager
    def control_env(self, env: gymnasium.Env) -> Iterator[ActionSelector]:
        """If the env has another observation than the policy, a replica supplies the policy's."""
        base_env = env.unwrapped
        assert isinstance(base_env, SimulatorEnv)
        self.policy.reset()
        if self._policy_simulator.observation_config == self.simulator.observation_config:
            yield partial(self._act_in_env, env)
        else:
            self._check_order()
            base_env.replica_config = self.policy.observation_config
            try:
                yield partial(self._act_in_replica, env, base_env)
            finally:
                base_env.replica_config = None
                base_env.replica = None
        self.policy.illegal_actions += int(self.simulator.state.illegal_actions[0])

    def _check_order(self) -> None:
        order = self._policy_simulator.observation_config.order
        if order != self.simulator.observation_config.order:
            raise ValueError(
                f"the policy was trained with order={order!r}: pass that to the env, or the other "
                "order to play in it regardless"
            )

    def _get_wrapper_mask(self, env: gymnasium.Env) -> np.ndarray | None:
        """Return the (n_actions,) result of action_masks(), if a wrapper or subclass changes it."""
        mask = np.asarray(env.get_wrapper_attr("action_masks")(), bool)
        return None if np.array_equal(mask, self.simulator.state.action_mask[0]) else mask

    def _act_in_env(self, env: gymnasium.Env, observation: object) -> object:
        mask = self._get_wrapper_mask(env)
        if mask is None and not (isinstance(observation, Mapping) and "action_mask" in observation):
            mask = self.simulator.state.action_mask[0] > 0
        action = self.policy.act(observation, mask)  # type: ignore[arg-type]
        if not isinstance(env.action_space, gymnasium.spaces.Discrete):
            return action
        if np.size(action) != 1:
            raise ValueError(f"the policy must return one action per observation, got {action!r}")
        return np.asarray(action).item()

    def _act_in_replica(
        self, env: gymnasium.Env, base_env: SimulatorEnv, observation: object
    ) -> object:
        replica = base_env.replica
        assert replica is not None
        if self._is_changed(observation) or self._get_wrapper_mask(env) is not None:
            self._check_env_has_options()
            return self._act_in_env(env, observation)
        check_action_space(env)
        own_observation = {key: row.copy() for key, row in replica.first_env_buffers}
        action = _validate_actions(self.policy.act(own_observation), replica).item()
        if not replica.state.action_mask[0, action]:  # The env counts it too, if it can.
            mask = self.simulator.state.action_mask[0]
            return int(mask.argmin()) if not mask.all() else len(mask) - 1
        return convert_to_action(self.simulator, decode_server(replica, action))

    def _is_changed(self, observation: object) -> bool:
        """Return whether wrappers did more to the env's observation than flatten it or add keys."""
        original = dict(self.simulator.first_env_buffers)
        if isinstance(observation, np.ndarray):
            flat = gymnasium.spaces.flatten(self.simulator.observation_space, original)
            return not np.array_equal(observation, flat)  # type: ignore[arg-type]
        return not isinstance(observation, Mapping) or not all(
            key in observation and np.array_equal(observation[key], row)
            for key, row in original.items()
        )

    def _check_env_has_options(self) -> None:
        """Raise unless the env's observation is the policy's, apart from its number of rows."""
        env_options = self.simulator.observation_config.get_set_options()
        options = self._policy_simulator.observation_config.get_set_options()
        missing = [
            f"{name}={value!r}"
            for name, value in options.items()
            if name != "max_candidates" and env_options.get(name) != value
        ]
        if missing:
            raise ValueError(
                "a wrapper changes the env's observation or mask, but the policy requires another "
                f"one: pass {', '.join(missing)} to the env"
            )
