"""The Gymnasium vector env of any EUA simulator: one kernel call steps all envs."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from edgegym.backends import Device
from edgegym.pools import check_pool_size, require_pool, validate_pool_seed
from edgegym.rendering import Viewer
from edgegym.structs import Array
from edgegym.validation import check_choice, check_count
from eua_gym.env import FIGURE_SIZE, SimulatorEnv
from eua_gym.final_step import pack_final_step
from eua_gym.pool import PooledResets
from eua_gym.resets import ResetOptions, Resets, SampledResets
from eua_gym.simulator import Observation


class SimulatorVectorEnv(VectorEnv):
    """Env i of reset(seed=s) plays as a single env after reset(seed=s + i).

    Each env ends on its own.

    Args:
        num_envs: The number of envs.
        device: None for NumPy arrays. With "cuda" or "cpu", the envs run on that torch device, and
            take and return tensors. An action outside the space then counts as a masked one.
        max_episode_steps: The step count at which an episode is truncated.
        autoreset_mode: When an env is reset after its end: in the next step, in the same step
            (infos then has final_obs and final_info), or only by reset().
        problem_pool: The number of problems to sample once. Each reset then picks one of them at
            random, inside a kernel, so the rule on seeds above does not hold. The default is a
            new problem for each episode, sampled on the host.
        pool_seed: Seeds the pool's problems. The default is 0. The seed of reset selects the picks.
        render_mode: None or "rgb_array".
        options: The options of the single env.
    """

    env_type: ClassVar[type[SimulatorEnv]]
    metadata = {
        "render_modes": ["rgb_array"],
        "render_fps": 30,
        "autoreset_mode": AutoresetMode.NEXT_STEP,
    }

    def __init__(
        self,
        num_envs: int = 1,
        *,
        device: Device | None = None,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        problem_pool: int | None = None,
        pool_seed: int | None = None,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        check_choice("render_mode", render_mode, (None, "rgb_array"))
        if max_episode_steps is not None:
            check_count("max_episode_steps", max_episode_steps)
        check_pool_size(problem_pool)
        self.problem_pool = problem_pool
        self.pool_seed = validate_pool_seed(problem_pool, pool_seed)
        simulator = self.env_type(**options).simulator.replicate(num_envs, device)
        simulator.is_stepped_by_env = True
        self.simulator = simulator
        self.scenario = simulator.scenario
        self.num_envs = num_envs
        self.device = simulator.backend.device
        self.max_episode_steps = max_episode_steps
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = self.metadata | {"autoreset_mode": self.autoreset_mode}
        self.render_mode = render_mode
        self.single_observation_space = simulator.observation_space
        self.single_action_space = simulator.action_space
        self.observation_space = batch_space(simulator.observation_space, num_envs)
        self.action_space = batch_space(simulator.action_space, num_envs)
        # Gymnasium pairs each info key with a mask key. The last mask is illegal_actions'.
        self._info_keys = [(name, f"_{name}") for name in simulator.info_names]
        mask_shape = (len(self._info_keys) + 1, num_envs)
        self._info_masks = ~simulator.backend.allocate_zeros(mask_shape, bool)
        self._attributes: dict[str, list[object]] = {}
        self._viewers: dict[int, Viewer] = {}
        self._reserved_steps = 0
        self._is_running = False
        self._resets: Resets
        self._pool: PooledResets | None = None
        if problem_pool is None:
            self._resets = SampledResets(simulator, max_episode_steps)
        else:
            has_autoreset = self.autoreset_mode != AutoresetMode.DISABLED
            self._resets = self._pool = PooledResets(
                simulator, max_episode_steps, problem_pool, self.pool_seed, has_autoreset
            )

    @property  # type: ignore[misc]
    def np_random(self) -> tuple[np.random.Generator, ...]:  # type: ignore[override]
        """The random generator of each env."""
        return tuple(map(self._resets.get_rng, range(self.num_envs)))

    @property
    def np_random_seed(self) -> tuple[int, ...]:  # type: ignore[override]
        """The seed of each env."""
        return tuple(map(self._resets.get_seed, range(self.num_envs)))

    @property
    def allocations(self) -> np.ndarray | list[np.ndarray]:
        """(num_envs, n_users) servers by user row, or a list if n_users differs between envs."""
        rows = list(self.get_attr("allocation"))
        return np.stack(rows) if len(set(map(len, rows))) == 1 else rows

    def action_masks(self) -> Array:
        """Return the (num_envs, n_actions) bool masks."""
        self._require_reset()
        return self.simulator.state.action_mask > 0

    def refresh_pool(self, count: int | None = None) -> None:
        """Replace problems of the pool with new samples. A running episode keeps its problem.

        Args:
            count: The number to replace, oldest first. The default is all.
        """
        require_pool(self._pool).refresh_problems(count)

    def _require_reset(self) -> None:
        if not self._is_running:
            raise ResetNeeded("there is no episode yet: call reset() first")

    def _validate_reset_mask(self, reset_mask: Array, is_host_needed: bool) -> Array:
        """Return (num_envs,) bools. A tensor is returned unread, unless is_host_needed."""
        is_tensor = self.device is not None and hasattr(reset_mask, "is_cuda")
        if is_tensor and not is_host_needed and self._is_running:
            flags = self._info_masks[0]
            if reset_mask.shape == flags.shape and reset_mask.dtype == flags.dtype:
                return reset_mask.to(self.device)
        mask = np.asarray(self.simulator.backend.to_numpy(reset_mask) if is_tensor else reset_mask)
        if mask.shape != (self.num_envs,) or mask.dtype != bool or not mask.any():
            raise ValueError(f"reset_mask must be {self.num_envs} bools, with at least one True")
        if not mask.all():
            self._require_reset()
        return mask

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: ResetOptions | Sequence[ResetOptions] = None,
    ) -> tuple[Observation, dict[str, Any]]:
        """Start episodes, and return the observations and infos.

        Args:
            seed: An integer s to seed env i with s + i, or a seed per env.
            options: The single env's reset options, or a list with those of each env. The key
                "reset_mask", a (num_envs,) bool array, selects the envs to reset.
        """
        is_selected = np.ones(self.num_envs, bool)
        if not isinstance(options, Sequence):
            shared_options = dict(options or {})
            mask = shared_options.pop("reset_mask", is_selected)
            is_host_needed = seed is not None or not self.simulator.has_pool
            is_selected = self._validate_reset_mask(mask, is_host_needed)
            options = [shared_options] * self.num_envs if shared_options else None
        if isinstance(seed, int | np.integer):
            seed = range(int(seed), int(seed) + self.num_envs)
        seed_count = self.num_envs if seed is None else len(seed)
        option_count = self.num_envs if options is None else len(options)
        if not seed_count == option_count == self.num_envs:
            raise ValueError(
                f"got {seed_count} seeds and {option_count} options for {self.num_envs} envs"
            )
        if seed is not None:
            seeds = ((index, seed[index]) for index in np.flatnonzero(is_selected).tolist())
            self._resets.set_seeds({index: value for index, value in seeds if value is not None})
        self._resets.reset_envs(is_selected, options)
        self._is_running = True
        return self._observe()

    def step(self, actions: ArrayLike) -> tuple[Observation, Array, Array, Array, dict[str, Any]]:
        """Step all envs. Return observations, rewards, terminated, truncated and infos.

        Args:
            actions: (num_envs,) integers. The action of an env that has just ended is ignored.
        """
        self._require_reset()
        simulator = self.simulator
        backend = simulator.backend
        resets = self._resets
        actions = backend.convert_actions(actions, (self.num_envs,), simulator.action_count - 1)
        if self.autoreset_mode == AutoresetMode.DISABLED and (ended := resets.list_ended_envs()):
            raise ResetNeeded(f"envs {ended} have ended; reset them with reset_mask")
        self._reserved_steps = (self._reserved_steps or simulator.reserve_steps()) - 1
        truncated = resets.step_envs(actions)
        rewards = backend.copy_array(simulator.state.rewards)
        terminated = backend.copy_array(simulator.state.terminated)
        observations, infos = self._observe()
        if self.autoreset_mode == AutoresetMode.SAME_STEP:
            ended = resets.list_ended_envs()
            if ended is None or ended:
                final_infos = pack_final_step(observations, infos, terminated | truncated, ended)
                resets.reset_ended_envs()
                observations, infos = self._observe()
                infos |= final_infos
        if self.device is not None:
            rewards, terminated, truncated = backend.expose_to_numpy(rewards, terminated, truncated)
        return observations, rewards, terminated, truncated, infos

    def _observe(self) -> tuple[Observation, dict[str, Any]]:
        simulator = self.simulator
        copy_array = simulator.backend.copy_array
        info = copy_array(simulator.state.info.T)
        masks = copy_array(self._info_masks)
        infos = {
            "illegal_actions": copy_array(simulator.state.illegal_actions),
            "_illegal_actions": masks[-1],
        }
        for column, (name, mask_name) in enumerate(self._info_keys):
            infos[name] = info[column]
            infos[mask_name] = masks[column]
        return {key: copy_array(array) for key, array in simulator.buffers.items()}, infos

    def get_env_attribute(self, name: str, env_index: int) -> object:
        """Return the attribute that env env_index would have as a single env."""
        if name in self._attributes:
            return self._attributes[name][env_index]
        if getter := self.simulator.get_attribute_getters().get(name):
            self._require_reset()
            return getter(env_index)
        match name:
            case "action_masks":
                return lambda: self.action_masks()[env_index]
            case "render":
                return partial(self._render_env, env_index)
            case "np_random" | "np_random_seed":
                return getattr(self, name)[env_index]
            case "observation_space" | "action_space":
                return getattr(self, f"single_{name}")
            case "reset" | "step" | "close" | "refresh_pool":
                raise AttributeError(
                    f"{name} of one env is not available; call it on the vector env"
                )
        return getattr(self, name)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """Return an attribute of each env.

        Args:
            name: An attribute of the single env, such as "instance" or "allocation".
        """
        return self.call(name)

    def call(self, name: str, *args: object, **kwargs: object) -> tuple[Any, ...]:
        """Return an attribute of each env, called if it is a method.

        Args:
            name: An attribute of the single env.
            args: The method's positional arguments.
            kwargs: Its keyword arguments.
        """
        values = (self.get_env_attribute(name, index) for index in range(self.num_envs))
        return tuple(value(*args, **kwargs) if callable(value) else value for value in values)

    def check_attribute_is_settable(self, name: str) -> None:
        """Raise AttributeError for an option, which an assignment would not change."""
        is_option = name in inspect.signature(self.env_type).parameters
        if is_option or hasattr(self.env_type, name) or hasattr(self, name):
            raise AttributeError(f"{name} cannot be set on a running env; pass it to make_vec")

    def set_attr(self, name: str, values: object) -> None:
        """Store an attribute on each env.

        Args:
            name: A name that is not one of the env's options or attributes.
            values: One value for all envs, or a list or tuple with one per env.
        """
        self.check_attribute_is_settable(name)
        env_values = list(values) if isinstance(values, list | tuple) else [values] * self.num_envs
        if len(env_values) != self.num_envs:
            raise ValueError(f"got {len(env_values)} values of {name} for {self.num_envs} envs")
        self._attributes[name] = env_values

    def _render_env(self, env_index: int) -> np.ndarray | None:
        if self.render_mode is None:
            return None
        self._require_reset()
        viewer = self._viewers.setdefault(env_index, Viewer(self.render_mode, FIGURE_SIZE))
        return self.simulator.render_frame(viewer, env_index)

    def render(self) -> tuple[np.ndarray | None, ...]:  # type: ignore[override]
        """Return a tuple with the (height, width, 3) pixels of each env."""
        return tuple(map(self._render_env, range(self.num_envs)))
