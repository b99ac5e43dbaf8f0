"""agents.run_episode: any agent, through the caller's env and its wrappers."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import gymnasium

from agents import registry
from agents.adapter import as_agent
from agents.players.allocation import AllocationPlayer
from agents.players.base import Player, PlayerFactory, Stopwatch
from agents.protocols import Agent, StationAgent
from eua_gym.env import SimulatorEnv
from eua_gym.simulator import Simulator

if TYPE_CHECKING:
    from pettingzoo import AECEnv, ParallelEnv

type PettingZooEnv = ParallelEnv | AECEnv


@dataclass(frozen=True)
class EpisodeResult:
    """What agents.run_episode returns.

    Args:
        total_reward: The sum of the env's step rewards; in the station env, over all clients.
        info: The info of the last step.
        steps: The number of steps.
        seconds: The time that the agent took to choose its actions.
    """

    total_reward: float
    info: dict[str, Any]
    steps: int
    seconds: float


def create_player(agent: object, simulator: Simulator) -> Player:
    """Bind an agent, or a policy that as_agent takes, to the simulator of the caller's env."""
    if isinstance(agent, PlayerFactory):
        return agent.create_player(simulator)
    if isinstance(agent, Agent):
        return AllocationPlayer(simulator, agent)
    if isinstance(agent, StationAgent) and not (callable(agent) or hasattr(agent, "predict")):
        raise ValueError(
            f"{type(agent).__name__} is a station agent, and this env has "
            f"{simulator.problem_name}s of edge user allocation"
        )
    return as_agent(agent).create_player(simulator)


def get_simulator(env: gymnasium.Env) -> Simulator:
    """Return the simulator inside an EUA env, or raise ValueError."""
    if not isinstance(env.unwrapped, SimulatorEnv):
        raise ValueError(f"env must be a single EUA env or a station env, got {env}")
    return env.unwrapped.simulator


def play_through_env(
    player: Player, env: gymnasium.Env, seed: int | None, options: dict[str, Any] | None
) -> EpisodeResult:
    """Play one episode with a player that is bound to env's simulator."""
    stopwatch = Stopwatch()
    total_reward = 0.0
    steps = 0
    is_done = False
    with player.control_env(env) as select_action:
        observation, info = env.reset(seed=seed, options=options)
        while not is_done:
            with stopwatch:
                action = select_action(observation)
            observation, reward, terminated, truncated, info = env.step(action)
            total_reward += float(reward)
            steps += 1
            is_done = terminated or truncated
    return EpisodeResult(total_reward, info, steps, stopwatch.seconds)


def run_episode(
    agent: object,
    env: gymnasium.Env | PettingZooEnv,
    seed: int | None = None,
    options: dict[str, Any] | None = None,
) -> EpisodeResult:
    """Reset env and play one episode, with every action passing through env.step.

    Args:
        agent: An agent, anything that agents.load takes, or a policy that as_agent takes.
        env: An EUA env or a station env, with any wrappers.
        seed: The seed of env.reset. It also selects the random stream of our station agents.
        options: The options of env.reset.
    """
    if isinstance(env, gymnasium.vector.VectorEnv) or not hasattr(env, "unwrapped"):
        raise ValueError(f"env must be a single EUA env or a station env, got {env!r}")
    if isinstance(env, gymnasium.Env):
        if isinstance(agent, str | os.PathLike):
            agent = registry.load(agent)
        return play_through_env(create_player(agent, get_simulator(env)), env, seed, options)

    from agents.station.episodes import load_station_agent, play_station_episode

    station_agent = load_station_agent(agent, {}, env.unwrapped.config)
    return EpisodeResult(*play_station_episode(station_agent, env, seed, options))
