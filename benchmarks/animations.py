"""Draws the animations on the envs' pages."""

from pathlib import Path
from typing import Any

import gymnasium

import agents
import station_gym
from edgegym.files import save_animation

IMAGE_DIRECTORY = Path("docs/images")


def draw_static_episode() -> None:
    env: Any = gymnasium.make("eua_gym:EUA-v0", render_mode="rgb_array").unwrapped
    env.reset(seed=0)
    frames = []
    for step, server in enumerate(agents.load("graph").allocate(env.instance)[env.order], 1):
        env.step(server % env.action_space.n)
        if step % 25 == 0:
            frames.append(env.render())
    save_animation(frames, IMAGE_DIRECTORY / "eua.gif", 250)


def draw_online_episode(env_id: str, filename: str, slots: range) -> None:
    env: Any = gymnasium.make(env_id, observation="candidates", render_mode="rgb_array").unwrapped
    agent = agents.load("online")
    observation, _ = env.reset(seed=0)
    frames = []
    for slot in slots:
        while env.slot < slot:
            observation = env.step(agent.act(observation))[0]
        frames.append(env.render())
    save_animation(frames, IMAGE_DIRECTORY / filename, 250)


def draw_station_episode() -> None:
    env = station_gym.parallel_env(render_mode="rgb_array", max_cycles=256)
    agent = agents.load("ippo")
    observations, _ = env.reset(seed=0)
    frames: list[Any] = []
    for step in range(1, 257):
        observations = env.step(agent.act(observations))[0]
        if step % 16 == 0:
            frames.append(env.render())
    save_animation(frames, IMAGE_DIRECTORY / "station.gif", 250)


if __name__ == "__main__":
    draw_static_episode()
    draw_online_episode("EUA-Online-v0", "online.gif", range(10, 230, 15))
    draw_online_episode("EUA-Mobile-v0", "mobile.gif", range(80, 95))
    draw_station_episode()
