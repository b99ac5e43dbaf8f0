"""The batched array env, for training. Clients occupy fixed slots."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding

from edgegym.backends import Device
from edgegym.pools import require_pool, validate_pool_seed
from edgegym.rendering import Viewer
from edgegym.structs import Array
from edgegym.validation import check_choice, check_count
from station_gym.config import Config
from station_gym.metrics import Metrics, compute_metrics
from station_gym.observation import create_observation_space
from station_gym.pool import TracePool
from station_gym.simulator import StationSimulator, TimeStep

FIGURE_SIZE = (11, 4.8)  # inches


class StationVectorEnv:
    """Env i of reset(seed=s) plays as the parallel env after reset(seed=s + i).

    An env whose episode ends before the others has only empty slots until the next reset.

    Args:
        num_envs: The number of envs.
        device: None for NumPy arrays. With "cuda" or "cpu", the envs run on that torch device, and
            take and return tensors. An action outside the space then counts as idling.
        problem_pool: The number of problems, each an episode's stations and clients, to sample
            once. Each reset then picks among them at random, on the device, so the rule on seeds
            above does not hold. The default is a new problem for each episode, sampled on the host.
        pool_seed: Seeds the pool's problems. The default is 0. The seed of reset selects the picks.
        render_mode: None or "rgb_array".
        options: The options of parallel_env, except fixed_agents.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(
        self,
        num_envs: int = 1,
        *,
        device: Device | None = None,
        problem_pool: int | None = None,
        pool_seed: int | None = None,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        check_choice("render_mode", render_mode, (None, "rgb_array"))
        self.config = Config(**options)
        self.num_envs = num_envs
        self.render_mode = render_mode
        self.simulator = StationSimulator(self.config, num_envs, device)
        self.device = self.simulator.backend.device
        self.single_observation_space = create_observation_space(self.config)
        self.single_action_space = spaces.Discrete(self.config.n_stations + 1)
        self._rngs: list[np.random.Generator] = []
        self._viewers: dict[int, Viewer] = {}
        self._pool: TracePool | None = None
        self._pick_seed: int | None = None
        self._pick_count = 0  # The resets since _pick_seed was set.
        self.problem_pool = problem_pool
        self.pool_seed = validate_pool_seed(problem_pool, pool_seed)
        if problem_pool is not None:
            self._pool = TracePool(self.simulator, problem_pool, self.pool_seed)

    @property
    def truncated(self) -> bool:
        """Whether all episodes have ended, so that reset() must be called."""
        self.simulator.require_reset()
        return self.simulator.round_index == self.simulator.last_round

    def reset(self, seed: int | None = None) -> TimeStep:
        """Start a new episode in every env.

        Args:
            seed: Env i is seeded with seed + i. With None, each env continues its random stream.
        """
        if self._pool is None:
            self._start_sampled_episodes(seed)
        else:
            self._start_pooled_episodes(self._pool, seed)
        return self.simulator.copy_time_step()

    def _start_sampled_episodes(self, seed: int | None) -> None:
        if seed is not None or not self._rngs:
            seeds = [None if seed is None else seed + index for index in range(self.num_envs)]
            self._rngs = [seeding.np_random(env_seed)[0] for env_seed in seeds]
        self.simulator.reset(self._rngs)

    def _start_pooled_episodes(self, pool: TracePool, seed: int | None) -> None:
        if seed is not None or self._pick_seed is None:
            self._pick_seed = seeding.np_random(seed)[1]
            self._pick_count = 0
        pool.start_episodes(self._pick_seed, self._pick_count)
        self._pick_count += 1

    def refresh_pool(self, count: int | None = None) -> None:
        """Replace problems of the pool with new samples. A running episode keeps its problem.

        Args:
            count: The number to replace, oldest first. The default is all.
        """
        pool = require_pool(self._pool)
        pool.refresh_traces(pool.size if count is None else count)

    def step(self, actions: Array) -> TimeStep:
        """Play one round in every env.

        Args:
            actions: (num_envs, n_clients) integers: 0 idles, and 1 to m uploads to that station.
        """
        if self.truncated:
            raise RuntimeError("the episodes are over: call reset() before step()")
        simulator = self.simulator
        shape = (self.num_envs, self.config.n_clients)
        simulator.state.actions[:] = simulator.backend.convert_actions(
            actions, shape, self.config.n_stations
        )
        simulator.step()
        return simulator.copy_time_step()

    def metrics(self, first_round: int = 0) -> list[Metrics]:
        """Return each env's metrics.

        Args:
            first_round: The first round to include.
        """
        check_count("first_round", first_round, 0)
        logs = map(self.simulator.get_log, range(self.num_envs))
        return [compute_metrics(log, first_round) for log in logs]

    def state(self) -> np.ndarray:
        """Return (num_envs, state size): a row per env, as in the parallel env."""
        return self.simulator.get_global_state()

    def render(self) -> list[np.ndarray | None]:
        """Return the (height, width, 3) pixels of each env."""
        from station_gym.rendering import render_round

        for index in range(len(self._viewers), self.num_envs):
            self._viewers[index] = Viewer(self.render_mode, FIGURE_SIZE)
        return [
            render_round(viewer, self.simulator, index) for index, viewer in self._viewers.items()
        ]

    def check_attribute_is_settable(self, name: str) -> None:
        """Raise AttributeError for an option, which an assignment would not change."""
        if hasattr(self.config, name) or name in vars(self):
            raise AttributeError(
                f"{name} cannot be set on a running env; pass it to the constructor"
            )

    def close(self) -> None:
        self._viewers.clear()
