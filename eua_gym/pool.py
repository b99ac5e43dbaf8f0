"""How a vector env with a problem pool starts and ends episodes: inside a kernel."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from edgegym.pools import sample_pool
from edgegym.structs import Array, allocate_struct
from edgegym.validation import check_count
from eua_gym.core.actions import RESET, SKIP
from eua_gym.pool_kernel import RESET_IF_ENDED, PoolState, prepare_actions
from eua_gym.resets import ResetOptions, Resets
from eua_gym.simulator import MISPLACED_RESET_OPTIONS, Simulator

KEY_RANGE = 2**63
MIN_ENVS_PER_THREAD = 2**16


class PooledResets(Resets):
    """Each reset picks one of size problems, by the env's seed and its number of episodes.

    Args:
        simulator: A simulator without problems.
        max_episode_steps: The step count at which an episode is truncated.
        size: The number of problems.
        seed: Seeds the problems.
        has_autoreset: Whether a step resets an env that has ended. If not, it skips that env.
    """

    def __init__(
        self,
        simulator: Simulator,
        max_episode_steps: int | None,
        size: int,
        seed: int,
        has_autoreset: bool,
    ) -> None:
        super().__init__(simulator, max_episode_steps)
        self.seed = seed
        self.has_autoreset = has_autoreset
        self.rows = np.arange(size)  # The host's copy of state.rows.
        self.sampled_count = size
        problems = sample_pool(simulator.sample_problem, seed, range(1))
        simulator.check_pool_row_count(size, problems[0])
        problems += sample_pool(simulator.sample_problem, seed, range(1, size))
        simulator.load_pool(problems)
        backend = simulator.backend
        self.state = allocate_struct(PoolState, {"pool": size, "envs": simulator.num_envs}, backend)
        self.state.rows[:] = backend.from_numpy(self.rows)
        self._unkeyed_indices = set(range(simulator.num_envs))
        self._bound_state: object = None
        self._launch: Callable[[], object] | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_bound_state": None, "_launch": None}

    def _step_simulator(self) -> None:
        simulator = self.simulator
        state = simulator.state
        if self._launch is None or state is not self._bound_state:
            self._bound_state = state
            self._launch = simulator.backend.bind_kernel(
                prepare_actions,
                simulator.num_envs,
                self.state,
                state.actions,
                state.terminated,
                state.problem_index,
                RESET if self.has_autoreset else SKIP,
                self.max_episode_steps,
                min_items_per_thread=MIN_ENVS_PER_THREAD,
            )
        self._launch()
        simulator.step()

    def set_seeds(self, seeds: Mapping[int, int]) -> None:
        super().set_seeds(seeds)
        self._unkeyed_indices.update(seeds)

    def _write_keys(self) -> None:
        indices = list(self._unkeyed_indices)
        keys = np.array([self.get_seed(index) % KEY_RANGE for index in indices])
        self.state.keys[indices] = self.simulator.backend.from_numpy(keys)
        self.state.episode_counts[indices] = 0
        self._unkeyed_indices.clear()

    def reset_envs(self, is_selected: Array, options: Sequence[ResetOptions] | None) -> None:
        """is_selected may be a tensor on the device."""
        for values in filter(None, options or ()):
            if names := sorted(values.keys() & MISPLACED_RESET_OPTIONS):
                raise ValueError(f"reset takes no option {names[0]!r} with a problem_pool")
        if self._unkeyed_indices:
            self._write_keys()
        if isinstance(is_selected, np.ndarray):
            is_selected = self.simulator.backend.from_numpy(is_selected)
        self.simulator.state.actions[:] = SKIP + (RESET - SKIP) * is_selected
        self._step_simulator()

    def step_envs(self, actions: Array) -> Array:
        self.simulator.state.actions[:] = actions
        self._step_simulator()
        return self.simulator.backend.copy_array(self.state.truncated)

    def list_ended_envs(self) -> list[int] | None:
        if self.simulator.backend.device is not None:
            return None
        return (self.simulator.state.terminated | self.state.truncated).nonzero()[0].tolist()

    def reset_ended_envs(self) -> None:
        self.simulator.state.actions[:] = RESET_IF_ENDED
        self._step_simulator()

    def refresh_problems(self, count: int | None) -> None:
        """Replace the count oldest problems. Their rows of data stay while an env plays them."""
        simulator = self.simulator
        size = len(self.rows)
        count = size if count is None else count
        check_count("count", count, 1, size)
        sample_indices = range(self.sampled_count, self.sampled_count + count)
        problems = sample_pool(simulator.sample_problem, self.seed, sample_indices)
        kept_rows = self.rows[count:]
        used_rows = np.union1d(kept_rows, simulator.backend.to_numpy(simulator.state.problem_index))
        new_rows = np.setdiff1d(np.arange(len(used_rows) + count), used_rows)[:count]
        simulator.load_problems(problems, new_rows.tolist())
        self.rows = np.concatenate([kept_rows, new_rows])
        self.state.rows[:] = simulator.backend.from_numpy(self.rows)
        self.sampled_count += count
