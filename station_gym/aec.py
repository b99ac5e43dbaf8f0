"""The turn-based (agent environment cycle, AEC) form of the env."""

from typing import Any

from pettingzoo import AECEnv
from pettingzoo.utils import OrderEnforcingWrapper

from station_gym.environment import StationEnv


class StationAECEnv(AECEnv):
    """Collects one action per turn, then plays the round. Each turn takes constant time.

    PettingZoo's own conversion scans all agents for each one that is done.
    """

    def __init__(self, parallel_env: StationEnv) -> None:
        self.env, self.metadata = parallel_env, parallel_env.metadata
        self.possible_agents = parallel_env.possible_agents
        self.render_mode, self.state_space = parallel_env.render_mode, parallel_env.state_space

    @property
    def unwrapped(self) -> Any:
        return self.env

    def observation_space(self, agent: str) -> Any:
        return self.env.observation_space(agent)

    def action_space(self, agent: str) -> Any:
        return self.env.action_space(agent)

    def reset(self, seed: int | None = None, options: dict | None = None) -> None:
        observations, infos = self.env.reset(seed, options)
        self.possible_agents, flags = self.env.possible_agents, dict.fromkeys(observations, False)
        self._start_round(observations, dict.fromkeys(flags, 0.0), flags, flags.copy(), infos)

    def _start_round(self, *results: Any) -> None:
        self._observations, self.rewards, self.terminations, self.truncations, self.infos = results
        self._cumulative_rewards, self._has_rewards = self.rewards.copy(), True
        self._actions: dict[str, Any] = {}
        # Agents that are done come last, take their turns first, and are popped.
        done_agents = sorted(self._observations.keys() - set(self.env.agents), reverse=True)
        self.agents = self.env.agents + done_agents
        self._select_agent()

    def _select_agent(self) -> None:
        if len(self.agents) > len(self.env.agents):
            self.agent_selection = self.agents[-1]
        elif self.agents:
            self.agent_selection = self.agents[len(self._actions)]

    def step(self, action: Any) -> None:
        if self._has_rewards:
            self.rewards, self._has_rewards = dict.fromkeys(self.agents, 0.0), False
        if len(self.agents) > len(self.env.agents):
            if action is not None:
                raise ValueError(f"{self.agent_selection} is done, so its action must be None")
            agent = self.agents.pop()
            del self.rewards[agent], self._cumulative_rewards[agent], self.infos[agent]
            del self.terminations[agent], self.truncations[agent]
        else:
            self.env.check_action(self.agent_selection, action)
            self._actions[self.agent_selection] = action
            if len(self._actions) == len(self.agents):
                self._start_round(*self.env.step(self._actions))
        self._select_agent()

    def observe(self, agent: str) -> Any:
        return self._observations[agent]

    def state(self) -> Any:
        return self.env.state()

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


def env(**options: Any) -> AECEnv:
    """Return the env behind PettingZoo's turn-based API.

    Args:
        options: The options of parallel_env.
    """
    return OrderEnforcingWrapper(StationAECEnv(StationEnv(**options)))
