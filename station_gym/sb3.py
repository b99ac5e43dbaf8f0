"""A Stable-Baselines3 VecEnv in which each client's slot is one env, under one shared policy."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sb3_contrib.common.maskable.buffers import MaskableRolloutBuffer

from edgegym.gc_utils import disable_gc
from edgegym.sb3 import ArrayVecEnv
from station_gym.vector import StationVectorEnv


class StationVecEnv(ArrayVecEnv):
    """Has num_simulations × n_clients envs. An episode is one client's stay in a slot.

    It ends when the client leaves, or is truncated with the simulation. Its last info has the
    client's return and length under "episode". An empty slot ends no episode.

    Args:
        num_simulations: The number of independent simulations.
        options: The options of parallel_env, except fixed_agents.
    """

    def __init__(self, num_simulations: int = 1, **options: Any) -> None:
        self.native = native = StationVectorEnv(num_simulations, device=None, **options)
        num_envs = num_simulations * native.config.n_clients
        self._returns, self._lengths = np.zeros(num_envs), np.zeros(num_envs, int)
        observation_space = native.single_observation_space["observation"]
        super().__init__(num_envs, observation_space, native.single_action_space)

    def action_masks(self) -> np.ndarray:
        return self.native.simulator.state.masks.reshape(self.num_envs, -1) > 0

    def get_env_attribute(self, name: str, env_index: int) -> Any:
        if name in vars(self.native.config):
            return getattr(self.native.config, name)
        return super().get_env_attribute(name, env_index)

    def get_images(self) -> list[np.ndarray | None]:
        """Return a frame per slot, which is the frame of its simulation."""
        n_clients = self.native.config.n_clients
        return [frame for frame in self.native.render() for _ in range(n_clients)]

    def render(self, mode: str | None = None) -> Any:
        """Return one frame per simulation, stacked vertically."""
        return np.concatenate(self.native.render()) if self.render_mode else super().render(mode)

    def reset(self) -> Any:
        if any(self._options):
            raise ValueError(f"the station env has no reset options, got {self._options[0]}")
        observations = self.native.reset(self._seeds[0]).observations
        self._reset_seeds()
        self._returns[:] = self._lengths[:] = 0
        return observations.reshape(self.num_envs, -1)

    @disable_gc
    def step_wait(self) -> Any:
        simulator = self.native.simulator
        is_occupied = simulator.state.clients.ravel() >= 0
        step = self.native.step(np.reshape(self._actions, simulator.state.clients.shape))
        observations, departed = step.observations.reshape(self.num_envs, -1), step.departed.ravel()
        last_observations = step.last_observations.reshape(self.num_envs, -1)
        self._returns += step.rewards.ravel()
        self._lengths += is_occupied
        is_over = simulator.data.last_rounds == simulator.round_index
        done = departed | (is_occupied & is_over.repeat(self.native.config.n_clients))
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for slot in np.flatnonzero(done).tolist():
            source = last_observations if departed[slot] else observations
            infos[slot]["terminal_observation"] = source[slot].copy()
            infos[slot]["TimeLimit.truncated"] = not departed[slot]
            infos[slot]["episode"] = {"r": self._returns.item(slot), "l": self._lengths.item(slot)}
            self._returns[slot] = self._lengths[slot] = 0
        if self.native.truncated:
            observations = self.native.reset().observations.reshape(self.num_envs, -1)
        return observations, step.rewards.ravel().astype(np.float32), done, infos


class OccupiedSlotBuffer(MaskableRolloutBuffer):
    """A `rollout_buffer_class` for MaskablePPO that keeps empty slots out of every loss term."""

    def get(self, batch_size: int | None = None) -> Iterator[Any]:  # type: ignore[override]
        for batch in super().get(batch_size):
            is_occupied = batch.action_masks[:, 1:].any(dim=1)  # A client can always upload.
            if is_occupied.sum() > 1:  # Normalizing the advantages requires two samples.
                yield type(batch)(*(field[is_occupied] for field in batch))
