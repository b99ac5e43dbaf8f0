"""A Stable-Baselines3 VecEnv in which each client's slot is one env, under one shared policy."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sb3_contrib.common.maskable.buffers import (
    MaskableRolloutBuffer,
    MaskableRolloutBufferSamples,
)
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from edgegym.gc_utils import disable_gc
from edgegym.sb3 import ArrayVecEnv
from station_gym.simulator import TimeStep
from station_gym.state import IDLE, NO_CLIENT
from station_gym.vector import StationVectorEnv


class _TerminalInfo(dict[str, Any]):
    """The last info of a client's stay. It keeps the stay's length when "episode" is replaced.

    VecMonitor counts every step since a slot's previous episode end, empty rounds included, and
    has no hook to skip one. It assigns its record to a copy of this info before it writes that
    record to its file, so the correction reaches both.
    """

    def copy(self) -> Self:
        return type(self)(self)

    def __setitem__(self, key: str, value: dict[str, float]) -> None:
        if key == "episode" and key in self:
            value["l"] = self[key]["l"]
        super().__setitem__(key, value)


class StationVecEnv(ArrayVecEnv):
    """Has num_simulations × n_clients envs. An episode is one client's stay in a slot.

    It ends when the client leaves, or is truncated with the simulation. Its last info has the
    client's return and length under "episode", also behind a VecMonitor. An empty slot ends no
    episode, and its rounds count towards none.

    Args:
        num_simulations: The number of independent simulations.
        options: The options of parallel_env, except fixed_agents.
    """

    native: StationVectorEnv

    def __init__(self, num_simulations: int = 1, **options: Any) -> None:
        self.native = StationVectorEnv(num_simulations, device=None, **options)
        num_envs = num_simulations * self.native.config.n_clients
        self._returns = np.zeros(num_envs)
        self._lengths = np.zeros(num_envs, int)
        observation_space = self.native.single_observation_space["observation"]
        super().__init__(num_envs, observation_space, self.native.single_action_space)

    def action_masks(self) -> np.ndarray:
        return self.native.simulator.state.masks.reshape(self.num_envs, -1) > 0

    def get_env_attribute(self, name: str, env_index: int) -> object:
        if name in vars(self.native.config):
            return getattr(self.native.config, name)
        return super().get_env_attribute(name, env_index)

    def get_images(self) -> list[np.ndarray | None]:
        """Return a frame per slot, which is the frame of its simulation."""
        n_clients = self.native.config.n_clients
        return [frame for frame in self.native.render() for _ in range(n_clients)]

    def render(self, mode: str | None = None) -> np.ndarray | None:
        """Return one frame per simulation, stacked vertically."""
        if self.render_mode is None:
            return super().render(mode)
        return np.concatenate([frame for frame in self.native.render() if frame is not None])

    def reset(self) -> np.ndarray:
        if any(self._options):
            raise ValueError(f"the station env has no reset options, got {self._options[0]}")
        observations = self.native.reset(self._seeds[0]).observations
        self._reset_seeds()
        self._returns[:] = 0
        self._lengths[:] = 0
        return observations.reshape(self.num_envs, -1)

    @disable_gc
    def step_wait(self) -> VecEnvStepReturn:
        simulator = self.native.simulator
        clients = simulator.state.clients
        was_occupied = clients.ravel() != NO_CLIENT
        step = self.native.step(np.reshape(self._actions, clients.shape))
        observations = step.observations.reshape(self.num_envs, -1)
        rewards = step.rewards.ravel()
        self._returns += rewards
        self._lengths += was_occupied

        has_ended = simulator.data.last_rounds == simulator.round_index
        has_any_ended = np.count_nonzero(has_ended) > 0
        done = step.departed.flatten()
        if has_any_ended:
            done |= was_occupied & has_ended.repeat(self.native.config.n_clients)
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        if (done_slots := done.nonzero()[0]).size:
            self._end_episodes(done_slots, step, infos)

        if self.native.truncated:
            observations = self.native.reset().observations.reshape(self.num_envs, -1)
        elif has_any_ended:
            self._empty_slots(has_ended)
            step.observations[has_ended] = 0
        return observations, rewards.astype(np.float32), done, infos

    def _end_episodes(self, slots: np.ndarray, step: TimeStep, infos: list[dict[str, Any]]) -> None:
        """Write the last info of the client in each of slots, and restart their statistics."""
        observations = step.observations.reshape(self.num_envs, -1)
        last_observations = step.last_observations.reshape(self.num_envs, -1)
        rows = zip(
            slots.tolist(),
            step.departed.ravel()[slots].tolist(),
            self._returns[slots].tolist(),
            self._lengths[slots].tolist(),
            strict=True,
        )
        for slot, has_departed, episode_return, length in rows:
            observation = last_observations[slot] if has_departed else observations[slot]
            info = {
                "terminal_observation": observation.copy(),
                "TimeLimit.truncated": not has_departed,
                "episode": {"r": episode_return, "l": length},
            }
            infos[slot] = _TerminalInfo(info)
        self._returns[slots] = 0
        self._lengths[slots] = 0

    def _empty_slots(self, has_ended: np.ndarray) -> None:
        """Remove the clients of the simulations in has_ended (num_simulations,).

        The simulator would keep them for one more step, which is no round of their stay.
        """
        state = self.native.simulator.state
        state.clients[has_ended] = NO_CLIENT
        state.masks[has_ended] = 0
        state.masks[has_ended, :, IDLE] = 1


class OccupiedSlotBuffer(MaskableRolloutBuffer):
    """A `rollout_buffer_class` for MaskablePPO that keeps empty slots out of every loss term.

    MaskablePPO constructs it.

    Args:
        buffer_size: The number of rounds in a rollout.
        observation_space: The space of one slot's observation.
        action_space: The space of one slot's action.
        device: The torch device of the batches.
        gae_lambda: The λ of generalized advantage estimation.
        gamma: The discount per round.
        n_envs: The number of slots.
    """

    def get(  # type: ignore[override]
        self, batch_size: int | None = None
    ) -> Iterator[MaskableRolloutBufferSamples]:
        for batch in super().get(batch_size):
            is_occupied = batch.action_masks[:, 1:].any(dim=1)  # A client can always upload.
            if is_occupied.sum() > 1:  # Normalizing the advantages requires two samples.
                yield MaskableRolloutBufferSamples._make(field[is_occupied] for field in batch)
