"""The Gymnasium vector env of any EUA simulator: one kernel call steps all envs."""

import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from edgegym.backends import Device
from edgegym.rendering import Viewer
from edgegym.structs import Array
from edgegym.validation import check_choice, check_count
from eua_gym.core.actions import RESET
from eua_gym.env import FIGURE_SIZE, SimulatorEnv
from eua_gym.protocols import Problem
from eua_gym.simulator import Observation

UNLIMITED = 2**62
type ResetOptions = Mapping[str, object] | None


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
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        check_choice("render_mode", render_mode, (None, "rgb_array"))
        if max_episode_steps is not None:
            check_count("max_episode_steps", max_episode_steps)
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
        self._rngs: dict[int, np.random.Generator] = {}
        self._seeds: dict[int, int] = {}
        self._attributes: dict[str, list[object]] = {}
        self._viewers: dict[int, Viewer] = {}
        # The host counts steps, so that it knows when episodes end without reading the device.
        self._step_count = 0
        self._next_end = 0
        self._last_reserved_step = 0
        self._has_known_lengths = False
        self._termination_steps = np.full(num_envs, UNLIMITED)
        self._truncation_steps = np.full(num_envs, UNLIMITED)
        self._done_indices: list[int] = []

    @property  # type: ignore[misc]
    def np_random(self) -> tuple[np.random.Generator, ...]:  # type: ignore[override]
        """The random generator of each env."""
        self._seed_envs(range(self.num_envs), [None] * self.num_envs)
        return tuple(self._rngs[index] for index in range(self.num_envs))

    @property
    def np_random_seed(self) -> tuple[int, ...]:  # type: ignore[override]
        """The seed of each env."""
        self._seed_envs(range(self.num_envs), [None] * self.num_envs)
        return tuple(self._seeds[index] for index in range(self.num_envs))

    @property
    def allocations(self) -> np.ndarray | list[np.ndarray]:
        """(num_envs, n_users) servers by user row, or a list if n_users differs between envs."""
        rows = list(self.get_attr("allocation"))
        return np.stack(rows) if len(set(map(len, rows))) == 1 else rows

    def action_masks(self) -> Array:
        """Return the (num_envs, n_actions) bool masks."""
        return self.simulator.require_reset().state.action_mask > 0

    def _seed_envs(self, indices: Sequence[int], seeds: Sequence[int | None]) -> None:
        for index in indices:
            if seeds[index] is not None or index not in self._rngs:
                self._rngs[index], self._seeds[index] = seeding.np_random(seeds[index])

    def _sample_problems(
        self, indices: Sequence[int], options: Sequence[ResetOptions]
    ) -> list[Problem]:
        simulator = self.simulator
        problems = [simulator.sample_problem(self._rngs[i], options[i]) for i in indices]
        lengths = [simulator.get_episode_length(problem) or UNLIMITED for problem in problems]
        self._termination_steps[indices] = self._step_count + np.array(lengths)
        self._truncation_steps[indices] = self._step_count + (self.max_episode_steps or UNLIMITED)
        self._next_end = min(self._termination_steps.min(), self._truncation_steps.min()).item()
        self._has_known_lengths = UNLIMITED not in lengths
        return problems

    def _validate_reset_mask(self, reset_mask: object) -> np.ndarray:
        mask = np.asarray(reset_mask)
        if mask.shape != (self.num_envs,) or mask.dtype != bool or not mask.any():
            raise ValueError(f"reset_mask must be {self.num_envs} bools, with at least one True")
        if not mask.all():
            self.simulator.require_reset()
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
            is_selected = self._validate_reset_mask(shared_options.pop("reset_mask", is_selected))
            options = [shared_options] * self.num_envs
        if seed is None or isinstance(seed, int | np.integer):
            seed = [None if seed is None else int(seed) + i for i in range(self.num_envs)]
        if not len(seed) == len(options) == self.num_envs:
            raise ValueError(
                f"got {len(seed)} seeds and {len(options)} options for {self.num_envs} envs"
            )
        indices = np.flatnonzero(is_selected).tolist()
        self._seed_envs(indices, seed)
        self.simulator.reset(self._sample_problems(indices, options), indices)
        self._done_indices = [index for index in self._done_indices if not is_selected[index]]
        return self._observe()

    def step(self, actions: ArrayLike) -> tuple[Observation, Array, Array, Array, dict[str, Any]]:
        """Step all envs. Return observations, rewards, terminated, truncated and infos.

        Args:
            actions: (num_envs,) integers. The action of an env that has just ended is ignored.
        """
        simulator = self.simulator.require_reset()
        backend = simulator.backend
        actions = backend.convert_actions(actions, (self.num_envs,), simulator.action_count - 1)
        ended = self._done_indices
        if ended and self.autoreset_mode == AutoresetMode.DISABLED:
            raise ResetNeeded(f"envs {ended} have ended; reset them with reset_mask")
        self._step_count += 1
        if ended:
            simulator.load_problems(self._sample_problems(ended, [None] * self.num_envs), ended)
        if self._step_count > self._last_reserved_step:
            self._last_reserved_step += simulator.reserve_steps()
        state = simulator.state
        state.actions[:] = actions
        if ended:
            state.actions[ended] = RESET
        simulator.step()

        rewards = backend.copy_array(state.rewards)
        terminated = backend.copy_array(state.terminated)
        truncated = self._find_ended_envs(terminated)
        observations, infos = self._observe()
        if self._done_indices and self.autoreset_mode == AutoresetMode.SAME_STEP:
            observations, infos = self._reset_ended_envs(observations, infos)
        if self.device is not None:
            rewards, terminated, truncated = backend.expose_to_numpy(rewards, terminated, truncated)
        return observations, rewards, terminated, truncated, infos

    def _find_ended_envs(self, terminated: Array) -> Array:
        """List the envs that this step ended, given terminated (num_envs,). Return truncated."""
        backend = self.simulator.backend
        if self._has_known_lengths and self._step_count < self._next_end:
            self._done_indices = []
            return backend.allocate_zeros((self.num_envs,), bool)
        is_truncated = self._truncation_steps <= self._step_count
        if self._has_known_lengths:
            is_terminated = self._termination_steps <= self._step_count
        else:
            is_terminated = backend.to_numpy(terminated)
        self._done_indices = (is_terminated | is_truncated).nonzero()[0].tolist()
        return backend.from_numpy(is_truncated)

    def _reset_ended_envs(
        self, final_observations: Observation, final_infos: dict[str, Any]
    ) -> tuple[Observation, dict[str, Any]]:
        """Reset within a step, and keep the last observations and infos in Gymnasium's format."""
        is_done = np.zeros(self.num_envs, bool)
        rows = np.full(self.num_envs, None, object)
        for index in self._done_indices:
            is_done[index] = True
            rows[index] = {key: array[index] for key, array in final_observations.items()}
        done_mask = self.simulator.backend.from_numpy(is_done)
        final_infos |= {key: done_mask for key in final_infos if key.startswith("_")}
        observations, infos = self.reset(options={"reset_mask": is_done})
        infos |= {"final_obs": rows, "_final_obs": is_done}
        return observations, infos | {"final_info": final_infos, "_final_info": is_done.copy()}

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
            case "reset" | "step" | "close":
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
        viewer = self._viewers.setdefault(env_index, Viewer(self.render_mode, FIGURE_SIZE))
        return self.simulator.render_frame(viewer, env_index)

    def render(self) -> tuple[np.ndarray | None, ...]:  # type: ignore[override]
        """Return a tuple with the (height, width, 3) pixels of each env."""
        return tuple(map(self._render_env, range(self.num_envs)))
