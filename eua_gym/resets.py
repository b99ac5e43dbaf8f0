"""How a vector env starts and ends episodes: with a new problem each, sampled on the host."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
from gymnasium.utils import seeding

from edgegym.structs import Array
from eua_gym.core.actions import RESET
from eua_gym.protocols import Problem
from eua_gym.simulator import Simulator

UNLIMITED = 2**62
RANDOM_SEED_BITS = 128
type ResetOptions = Mapping[str, object] | None


class Resets(ABC):
    """Holds the seeds of a simulator's envs, and starts and ends their episodes."""

    def __init__(self, simulator: Simulator, max_episode_steps: int | None) -> None:
        self.simulator = simulator
        self.max_episode_steps = max_episode_steps or UNLIMITED
        self._seeds: dict[int, int] = {}
        self._rngs: dict[int, np.random.Generator] = {}

    def set_seeds(self, seeds: Mapping[int, int]) -> None:
        """seeds is by env index."""
        for index, seed in seeds.items():
            if not isinstance(seed, int) or seed < 0:
                seeding.np_random(seed)  # It raises Gymnasium's error.
            self._seeds[index] = seed
            self._rngs.pop(index, None)

    def get_seed(self, env_index: int) -> int:
        """An env that was never seeded gets a random seed."""
        if env_index not in self._seeds:
            self._seeds[env_index] = secrets.randbits(RANDOM_SEED_BITS)
        return self._seeds[env_index]

    def get_rng(self, env_index: int) -> np.random.Generator:
        if env_index not in self._rngs:
            self._rngs[env_index], _ = seeding.np_random(self.get_seed(env_index))
        return self._rngs[env_index]

    @abstractmethod
    def reset_envs(self, is_selected: np.ndarray, options: Sequence[ResetOptions] | None) -> None:
        """Start an episode where is_selected (num_envs,) is set. options has those of each env."""

    @abstractmethod
    def step_envs(self, actions: Array) -> Array:
        """Apply actions (num_envs,), or reset an env that has ended. Return truncated."""

    @abstractmethod
    def list_ended_envs(self) -> list[int] | None:
        """Return the envs whose episodes have ended, or None if only the device knows them."""

    @abstractmethod
    def reset_ended_envs(self) -> None:
        """Start an episode in each env whose episode has ended."""


class SampledResets(Resets):
    """The host counts steps, so that it knows when episodes end without reading the device."""

    def __init__(self, simulator: Simulator, max_episode_steps: int | None) -> None:
        super().__init__(simulator, max_episode_steps)
        self._step_count = 0
        self._next_end = 0
        self._has_known_lengths = False
        self._termination_steps = np.full(simulator.num_envs, UNLIMITED)
        self._truncation_steps = np.full(simulator.num_envs, UNLIMITED)
        self._ended_indices: list[int] = []

    def _sample_problems(
        self, indices: Sequence[int], options: Sequence[ResetOptions] | None = None
    ) -> list[Problem]:
        simulator = self.simulator
        problems = [
            simulator.sample_problem(self.get_rng(index), options[index] if options else None)
            for index in indices
        ]
        lengths = [simulator.get_episode_length(problem) or UNLIMITED for problem in problems]
        self._termination_steps[indices] = self._step_count + np.array(lengths)
        self._truncation_steps[indices] = self._step_count + self.max_episode_steps
        self._next_end = min(self._termination_steps.min(), self._truncation_steps.min()).item()
        self._has_known_lengths = UNLIMITED not in lengths
        return problems

    def reset_envs(self, is_selected: np.ndarray, options: Sequence[ResetOptions] | None) -> None:
        indices = np.flatnonzero(is_selected).tolist()
        self.simulator.reset(self._sample_problems(indices, options), indices)
        self._ended_indices = [index for index in self._ended_indices if not is_selected[index]]

    def step_envs(self, actions: Array) -> Array:
        simulator = self.simulator
        ended = self._ended_indices
        self._step_count += 1
        if ended:
            simulator.load_problems(self._sample_problems(ended), ended)
        state = simulator.state
        state.actions[:] = actions
        if ended:
            state.actions[ended] = RESET
        simulator.step()
        return self._find_ended_envs()

    def _find_ended_envs(self) -> Array:
        """List the envs that the latest step ended, and return truncated (num_envs,)."""
        backend = self.simulator.backend
        if self._has_known_lengths and self._step_count < self._next_end:
            self._ended_indices = []
            return backend.allocate_zeros((self.simulator.num_envs,), bool)
        is_truncated = self._truncation_steps <= self._step_count
        if self._has_known_lengths:
            is_terminated = self._termination_steps <= self._step_count
        else:
            is_terminated = backend.to_numpy(self.simulator.state.terminated)
        self._ended_indices = (is_terminated | is_truncated).nonzero()[0].tolist()
        return backend.from_numpy(is_truncated)

    def list_ended_envs(self) -> list[int]:
        return self._ended_indices

    def reset_ended_envs(self) -> None:
        self.simulator.reset(self._sample_problems(self._ended_indices), self._ended_indices)
        self._ended_indices = []
