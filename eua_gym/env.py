"""The Gymnasium env of any EUA simulator."""

import operator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded

from edgegym.rendering import RENDER_MODES, Viewer
from edgegym.validation import check_choice
from eua_gym.simulator import BatchedSimulator, Observation

FIGURE_SIZE = (9, 6.4)


class SimulatorEnv(gymnasium.Env):
    """One episode of a simulator. Subclasses name the options.

    Args:
        simulator: A simulator of one env.
        render_mode: None, "rgb_array" or "human".
    """

    metadata = {"render_modes": RENDER_MODES, "render_fps": 30}

    def __init__(self, simulator: BatchedSimulator, render_mode: str | None) -> None:
        check_choice("render_mode", render_mode, (None, *RENDER_MODES))
        self.simulator, self.scenario, self.render_mode = simulator, simulator.scenario, render_mode
        self.observation_space = simulator.observation_space
        self.action_space = simulator.action_space
        self._viewer = Viewer(render_mode, FIGURE_SIZE)
        self._action_count = int(simulator.action_space.n)
        self._is_running = False

    @property
    def allocation(self) -> np.ndarray:
        """(n_users,) the latest server of each user, by row; -1 is the cloud."""
        return self.simulator.require_reset().get_allocation(0)

    @property
    def candidate_servers(self) -> np.ndarray:
        """(K,) the server in each row of obs["candidates"]; -1 for an unused row."""
        return self.simulator.get_candidate_servers(0)

    def action_masks(self) -> np.ndarray:
        """Return the (n_actions,) bool mask. MaskablePPO requires this name."""
        return self.simulator.require_reset().state.action_mask[0] > 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start an episode, and return the observation and the info.

        Args:
            seed: Seeds the instances of this and later episodes.
            options: {"instance": instance}, or {"trace": trace} in an online env, to play that.
        """
        super().reset(seed=seed)
        self.simulator.reset([self.simulator.sample_problem(self.np_random, options)])
        self._is_running = True
        return self._observe()

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Allocate the current user. Return observation, reward, terminated, truncated and info.

        Args:
            action: An index in the action space. The last one is the cloud.
        """
        if not self._is_running:
            raise ResetNeeded("no episode is running: call reset() before step()")
        try:
            index = operator.index(action)
        except TypeError:
            index = -1
        if not 0 <= index < self._action_count:
            raise ValueError(f"action {action!r} is outside the action space {self.action_space}")
        state = self.simulator.state
        state.actions[0] = index
        self.simulator.step()
        self._is_running = not state.terminated.item()
        observation, info = self._observe()
        return observation, state.rewards.item(), not self._is_running, False, info

    def _observe(self) -> tuple[Observation, dict[str, Any]]:
        simulator = self.simulator
        if self.render_mode == "human":
            self.render()
        info = dict(zip(simulator.info_names, simulator.state.info.tolist()[0]))  # noqa: B905
        info["illegal_actions"] = simulator.state.illegal_actions.item()
        return {key: row.copy() for key, row in simulator.first_env_buffers}, info

    def render(self) -> Any:
        """Return (height, width, 3) pixels, or update the window in "human" mode."""
        return self.simulator.render_frame(self._viewer, 0)

    def close(self) -> None:
        self._viewer.close()
