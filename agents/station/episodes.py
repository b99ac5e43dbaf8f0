"""Plays a station agent through the caller's PettingZoo env."""

import inspect
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import aec_to_parallel_wrapper

from agents import registry
from agents.players.base import Stopwatch
from agents.protocols import Agent, StationAgent
from agents.station.schedulers import Scheduler
from station_gym import Config


class StationEpisode(NamedTuple):
    total_reward: float  # Over all clients.
    infos: dict[str, Any]  # Of the last step.
    steps: int
    seconds: float  # In the agent's act.


def load_station_agent(
    source: object, options: Mapping[str, object], config: Config
) -> StationAgent:
    """Return the agent of source, which is an agent or what agents.load takes, for an env."""
    agent = source
    if source == "random":  # Elsewhere this name is the EUA heuristic.
        source = "random-station"
    if source in registry.SCHEDULERS:
        defaults = {"n_clients": config.n_clients, "reallocation_cost": config.reallocation_cost}
        options = defaults | dict(options)
    if isinstance(source, str | os.PathLike):
        agent = registry.load(source, **options)
    elif options:
        raise ValueError(f"options {dict(options)} cannot be applied to the object {source!r}")
    if not isinstance(agent, StationAgent) or isinstance(agent, Agent):
        raise ValueError(f"{source!r} is not a station agent, which has act(observations)")
    return agent


def _reset_agent(agent: StationAgent, seed: int | None) -> None:
    if reset := getattr(agent, "reset", None):
        if seed is not None and "episode" in inspect.signature(reset).parameters:
            reset(episode=seed)
        else:
            reset()


def play_station_episode(
    agent: StationAgent,
    env: ParallelEnv | AECEnv,
    seed: int | None,
    options: dict[str, Any] | None = None,
) -> StationEpisode:
    """Reset env with seed and options, and play it to its end."""
    if isinstance(agent, Scheduler) and env.unwrapped.fixed_agents:
        raise ValueError(
            f"{agent.name} follows each client by its id, so it cannot play an env with "
            "fixed_agents=True"
        )
    if isinstance(env, AECEnv):
        env = aec_to_parallel_wrapper(env)
    observations, infos = env.reset(seed=seed, options=options)
    _reset_agent(agent, seed)
    total_reward = 0.0
    steps = 0
    stopwatch = Stopwatch()
    while env.agents:
        current = {client: observations[client] for client in env.agents}
        with stopwatch:
            actions = agent.act(current)
        observations, rewards, _, _, infos = env.step(actions)
        total_reward += sum(rewards.values())
        steps += 1
    return StationEpisode(total_reward, infos, steps, stopwatch.seconds)
