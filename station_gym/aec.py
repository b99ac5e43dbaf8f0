"""The turn-based (agent environment cycle, AEC) form of the env."""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv
from pettingzoo.utils import OrderEnforcingWrapper

from station_gym.environment import Observations, StationEnv


class StationAECEnv(AECEnv):
    """Collects one action per turn, then plays the round. Each turn takes constant time.

    PettingZoo's own conversion scans all agents for each one that is done.
    """

    def __init__(self, parallel_env: StationEnv) -> None:
        self.env = parallel_env
        self.metadata = parallel_env.metadata
        self.possible_agents = parallel_env.possible_agents
        self.render_mode = parallel_env.render_mode
        self.state_space = parallel_env.state_space

    @property
    def unwrapped(self) -> StationEnv:
        return self.env

    def observation_space(self, agent: str) -> spaces.Space:
        return self.env.observation_space(agent)

    def action_space(self, agent: str) -> spaces.Space:
        return self.env.action_space(agent)

    def reset(self, seed: int | None = None, options: dict | None = None) -> None:
        observations, infos = self.env.reset(seed, options)
        self.possible_agents = self.env.possible_agents
        self._start_round(
            observations,
            rewards=dict.fromkeys(observations, 0.0),
            terminations=dict.fromkeys(observations, False),
            truncations=dict.fromkeys(observations, False),
            infos=infos,
        )

    def _start_round(
        self,
        observations: Observations,
        rewards: dict[str, float],
        terminations: dict[str, bool],
        truncations: dict[str, bool],
        infos: dict[str, dict],
    ) -> None:
        self._observations = observations
        self.rewards = rewards
        self.terminations = terminations
        self.truncations = truncations
        self.infos = infos
        self._cumulative_rewards = rewards.copy()
        self._has_rewards = True
        self._actions: dict[str, int | None] = {}
        # Agents that are done come last, take their turns first, and are popped.
        done_agents = sorted(observations.keys() - set(self.env.agents), reverse=True)
        self.agents = self.env.agents + done_agents
        self._select_agent()

    def _select_agent(self) -> None:
        if len(self.agents) > len(self.env.agents):
            self.agent_selection = self.agents[-1]
        elif self.agents:
            self.agent_selection = self.agents[len(self._actions)]

    def _remove_done_agent(self) -> None:
        agent = self.agents.pop()
        del self.rewards[agent]
        del self._cumulative_rewards[agent]
        del self.terminations[agent]
        del self.truncations[agent]
        del self.infos[agent]

    def step(self, action: int | None) -> None:
        if self._has_rewards:
            self.rewards = dict.fromkeys(self.agents, 0.0)
            self._has_rewards = False
        if len(self.agents) > len(self.env.agents):
            if action is not None:
                raise ValueError(f"{self.agent_selection} is done, so its action must be None")
            self._remove_done_agent()
        else:
            self.env.check_action(self.agent_selection, action)
            self._actions[self.agent_selection] = action
            if len(self._actions) == len(self.agents):
                self._start_round(*self.env.step(self._actions))
        self._select_agent()

    def observe(self, agent: str) -> dict[str, np.ndarray]:
        return self._observations[agent]

    def state(self) -> np.ndarray:
        return self.env.state()

    def render(self) -> np.ndarray | None:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


def env(**options: Any) -> AECEnv:
    """Return the env behind PettingZoo's turn-based API.

    Args:
        options: The options of parallel_env.
    """
    return OrderEnforcingWrapper(StationAECEnv(StationEnv(**options)))
