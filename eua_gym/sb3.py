"""A Stable-Baselines3 VecEnv over the native vector env."""

from typing import Any

import gymnasium
import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from edgegym.sb3 import ArrayVecEnv
from edgegym.validation import reject_options
from eua_gym.simulator import Observation
from eua_gym.vector import SimulatorVectorEnv


class EUAVecEnv(ArrayVecEnv):
    """Any EUA env as a Stable-Baselines3 VecEnv. An info is filled when its episode ends.

    Args:
        env_id: A registered EUA id, static or online.
        num_envs: The number of envs.
        options: The options of gymnasium.make_vec, except device and autoreset_mode.
    """

    native: SimulatorVectorEnv

    def __init__(self, env_id: str = "EUA-v0", num_envs: int = 64, **options: Any) -> None:
        reject_options(
            "with Stable-Baselines3, which requires NumPy arrays and resets an env as it ends",
            device=options.get("device"),
            autoreset_mode=options.get("autoreset_mode"),
        )
        native = gymnasium.make_vec(env_id, num_envs, **options)
        if not isinstance(native, SimulatorVectorEnv):
            raise ValueError(
                f"{env_id} with these options has no native vector env; use Stable-Baselines3's "
                "make_vec_env, which also applies wrappers"
            )
        self.native = native
        super().__init__(num_envs, native.single_observation_space, native.single_action_space)

    def action_masks(self) -> np.ndarray:
        return self.native.action_masks()

    def get_env_attribute(self, name: str, env_index: int) -> object:
        return self.native.get_env_attribute(name, env_index)

    def reset(self) -> Observation:
        observations, infos = self.native.reset(seed=self._seeds, options=self._options)
        self.reset_infos = [_select_info(infos, index) for index in range(self.num_envs)]
        self._reset_seeds()
        self._reset_options()
        return observations

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, arrays = self.native.step(self._actions)
        done = terminated | truncated
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        if done.any():
            last_observations = observations
            observations, reset_arrays = self.native.reset(options={"reset_mask": done})
            for index in np.flatnonzero(done).tolist():
                self.reset_infos[index] = _select_info(reset_arrays, index)
                last_observation = {key: rows[index] for key, rows in last_observations.items()}
                infos[index] = _select_info(arrays, index) | {
                    "terminal_observation": last_observation,
                    "TimeLimit.truncated": not terminated[index],
                }
        return observations, rewards.astype(np.float32), done, infos


def _select_info(arrays: dict[str, np.ndarray], index: int) -> dict[str, Any]:
    return {name: values[index].item() for name, values in arrays.items() if name[0] != "_"}
