"""The Gymnasium env of any EUA simulator."""

import operator
from typing import Any, SupportsIndex

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded

from edgegym.rendering import RENDER_MODES, Viewer
from edgegym.validation import check_choice
from eua_gym.encoding import decode_server, encode_server
from eua_gym.observation import ObservationConfig
from eua_gym.protocols import Problem
from eua_gym.simulator import Observation, Simulator

FIGURE_SIZE = (9, 6.4)


class SimulatorEnv(gymnasium.Env):
    """One episode of a simulator. Subclasses name the options.

    Args:
        simulator: A simulator of one env.
        render_mode: None, "rgb_array" or "human".
    """

    metadata = {"render_modes": RENDER_MODES, "render_fps": 30}
    # While replica_config is set, `replica` plays each episode too, with that observation. So a
    # policy gets the observation of its training, whatever wrappers do to its actions.
    replica_config: ObservationConfig | None = None
    replica: Simulator | None = None
    default_problem: Problem | None = None  # If set, reset plays it instead of a sample.

    def __init__(self, simulator: Simulator, render_mode: str | None) -> None:
        check_choice("render_mode", render_mode, (None, *RENDER_MODES))
        simulator.is_stepped_by_env = True
        self.simulator = simulator
        self.scenario = simulator.scenario
        self.render_mode = render_mode
        self.observation_space = simulator.observation_space
        self.action_space = simulator.action_space
        self._viewer = Viewer(render_mode, FIGURE_SIZE)
        self._is_running = False
        self._reserved_steps = 0

    @property
    def allocation(self) -> np.ndarray:
        """(n_users,) the latest server of each user, by row; -1 is the cloud."""
        return self.simulator.get_allocation(0)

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
        problem = self.default_problem
        if problem is None or (options or {}).get(self.simulator.problem_name) is not None:
            problem = self.simulator.sample_problem(self.np_random, options)
        self.simulator.reset([problem])
        self.replica = None
        if self.replica_config is not None:
            self.replica = self.simulator.adapt_to_policy(self.replica_config, problem)
            self.replica.reset([problem])
        self._is_running = True
        return self._observe()

    def step(self, action: SupportsIndex) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Allocate the current user. Return observation, reward, terminated, truncated and info.

        Args:
            action: An index in the action space. The last one is the cloud.
        """
        if not self._is_running:
            raise ResetNeeded("no episode is running: call reset() before step()")
        simulator = self.simulator
        try:
            index = operator.index(action)
        except TypeError:
            index = -1
        if not 0 <= index < simulator.action_count:
            raise ValueError(f"action {action!r} is outside the action space {self.action_space}")
        self._reserved_steps = (self._reserved_steps or simulator.reserve_steps()) - 1
        if self.replica is not None:
            server = decode_server(simulator, index)
            self.replica.state.actions[0] = encode_server(self.replica, server)
            self.replica.launch_step()
        state = simulator.state
        state.actions[0] = index
        simulator.step()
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

    def render(self) -> np.ndarray | None:  # type: ignore[override]
        """Return (height, width, 3) pixels, or update the window in "human" mode."""
        if self.render_mode is None:
            return None
        return self.simulator.render_frame(self._viewer, 0)

    def close(self) -> None:
        self._viewer.close()


def list_step_overrides(env: gymnasium.Env) -> list[str]:
    """Return the wrappers and subclass methods by which env may differ from its simulator."""
    checkers = (gymnasium.wrappers.OrderEnforcing, gymnasium.wrappers.PassiveEnvChecker)
    overrides = []
    while isinstance(env, gymnasium.Wrapper):
        if type(env) not in checkers:
            overrides.append(f"the wrapper {type(env).__name__}")
        env = env.env
    for name in ("reset", "step", "action_masks"):
        if getattr(getattr(env, name), "__func__", None) is not getattr(SimulatorEnv, name):
            overrides.append(f"{type(env).__name__}.{name}")
    return overrides
