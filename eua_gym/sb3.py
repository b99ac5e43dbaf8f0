"""A Stable-Baselines3 VecEnv over the native vector env."""

from typing import Any

import gymnasium
import numpy as np

from edgegym.sb3 import ArrayVecEnv


class EUAVecEnv(ArrayVecEnv):
    """Any EUA env as a Stable-Baselines3 VecEnv. An info is filled when its episode ends.

    Args:
        env_id: A registered EUA id, static or online.
        num_envs: The number of envs.
        options: The options of gymnasium.make_vec.
    """

    def __init__(self, env_id: str = "EUA-v0", num_envs: int = 64, **options: Any) -> None:
        if options.get("device") is not None:
            raise ValueError("device cannot be used with Stable-Baselines3, which requires NumPy")
        self.native = native = gymnasium.make_vec(env_id, num_envs, **options)
        super().__init__(num_envs, native.single_observation_space, native.single_action_space)

    def action_masks(self) -> np.ndarray:
        return self.native.action_masks()

    def get_env_attribute(self, name: str, env_index: int) -> Any:
        return self.native.get_env_attribute(name, env_index)

    def reset(self) -> Any:
        observations, infos = self.native.reset(seed=self._seeds, options=self._options)
        self.reset_infos = [_select_info(infos, index) for index in range(self.num_envs)]
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, arrays = self.native.step(self._actions)
        done = terminated | truncated
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        if done.any():
            last_observations = observations
            observations, reset_arrays = self.native.reset(options={"reset_mask": done})
            for index in np.flatnonzero(done).tolist():
                self.reset_infos[index] = _select_info(reset_arrays, index)
                infos[index] = _select_info(arrays, index) | {
                    "terminal_observation": {k: v[index] for k, v in last_observations.items()},
                    "TimeLimit.truncated": not terminated[index],
                }
        return observations, rewards.astype(np.float32), done, infos


def _select_info(arrays: dict[str, np.ndarray], index: int) -> dict[str, Any]:
    return {name: values[index].item() for name, values in arrays.items() if name[0] != "_"}
