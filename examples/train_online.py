"""Train a policy for an online env, then compare it with the heuristics and animate it."""

from pathlib import Path
from typing import Any

import gymnasium
import tyro

import agents
from agents.cli import exit_on_error
from agents.online.config import OnlineTraining
from agents.training import train
from agents.training.distributed import is_main_process
from edgegym.files import save_animation


def main(
    env: str = "EUA-Online-v0",
    steps: int = 120,
    device: str = "auto",
    seed: int = 0,
    out: Path | None = None,
    resume: bool = False,
    traces: int = 100,
    frames: int = 60,
) -> None:
    """Train on random cities. `edgegym train online --help` lists every other setting.

    Args:
        env: EUA-Online-v0 or EUA-Mobile-v0, for the final table and the animation.
        steps: The number of training steps.
        device: auto, cpu, cuda or cuda:N.
        seed: Seeds the initial weights and the training traces.
        out: The run directory. The default is a name under runs/.
        resume: Continue from the last checkpoint in that directory.
        traces: How many test traces the final table uses.
        frames: How many slots the animation shows.
    """
    run = train(OnlineTraining(steps=steps, device=device, seed=seed, out=out, resume=resume))
    if not is_main_process():
        return
    heuristics = {name: name for name in ("greedy", "mcf", "nearest-active", "longest-dwell")}
    results = agents.evaluate(heuristics | {"trained": run}, env, traces)
    print(results)
    results.save(run / "test")

    episode: Any = gymnasium.make(env, observation="candidates", render_mode="rgb_array").unwrapped
    agent = agents.load(run)
    observation, _ = episode.reset(seed=0)
    terminated = False
    images: list[Any] = []
    while not terminated and len(images) < frames:
        observation, _, terminated, _, _ = episode.step(agent.act(observation))
        if episode.slot > len(images):
            images.append(episode.render())
    save_animation(images, run / "episode.gif")
    print(f"Checkpoints, logs and episode.gif are in {run}")


if __name__ == "__main__":
    with exit_on_error():
        tyro.cli(main)
