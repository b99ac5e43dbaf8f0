"""The part of Stable-Baselines3's VecEnv that both problems share."""

from typing import Any

import numpy as np
from gymnasium import Wrapper, spaces
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices


class ArrayVecEnv(VecEnv):
    """A VecEnv over one batched simulator. Attributes are stored per env."""

    native: Any  # The vector env. A subclass narrows its type, and sets it before __init__.

    def __init__(
        self, num_envs: int, observation_space: spaces.Space, action_space: spaces.Space
    ) -> None:
        self._env_attributes: list[dict[str, Any]] = [{} for _ in range(num_envs)]
        self.render_mode = self.native.render_mode
        super().__init__(num_envs, observation_space, action_space)
        self.metadata["render_fps"] = self.native.metadata["render_fps"]

    def action_masks(self) -> np.ndarray:
        """Return the (num_envs, n_actions) bool masks."""
        raise NotImplementedError

    def get_env_attribute(self, name: str, env_index: int) -> object:
        """Return an attribute of one env that set_attr has not set."""
        if name == "action_masks":
            return lambda: self.action_masks()[env_index]
        if name in ("observation_space", "action_space"):
            return getattr(self, name)
        return getattr(self.native, name)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def close(self) -> None:
        self.native.close()

    def get_images(self) -> list[np.ndarray | None]:
        return list(self.native.render())

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [
            self._env_attributes[index][attr_name]
            if attr_name in self._env_attributes[index]
            else self.get_env_attribute(attr_name, index)
            for index in self._get_indices(indices)
        ]

    def set_attr(self, attr_name: str, value: object, indices: VecEnvIndices = None) -> None:
        self.native.check_attribute_is_settable(attr_name)
        for index in self._get_indices(indices):
            self._env_attributes[index][attr_name] = value

    def refresh_pool(self, count: int | None = None) -> None:
        """Replace problems of the native env's pool. A running episode keeps its problem.

        Args:
            count: The number to replace, oldest first. The default is all.
        """
        self.native.refresh_pool(count)

    def env_method(
        self, method_name: str, *args: object, indices: VecEnvIndices = None, **kwargs: object
    ) -> list[Any]:
        if method_name == "refresh_pool":
            raise AttributeError("the envs share one pool: call refresh_pool on the vector env")
        if method_name == "action_masks" and indices is None:
            # The rows stay in one array, since MaskablePPO only stacks them.
            return self.action_masks()  # type: ignore[return-value]
        return [method(*args, **kwargs) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(
        self, wrapper_class: type[Wrapper], indices: VecEnvIndices = None
    ) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
