"""Train IPPO on station assignment, then compare it with the baselines on unseen episodes."""

from pathlib import Path
from typing import Literal

import tyro

import agents
from agents.cli import exit_on_error
from agents.ippo.config import IPPOTraining
from agents.ippo.model import ActorCriticConfig
from agents.registry import SCHEDULERS
from agents.station.plots import save_ratios
from agents.training import train
from agents.training.distributed import is_main_process
from agents.training.run_directory import save_learning_curve


def main(
    scenario: str = "mobile",
    reward: Literal["paper", "congestion"] = "congestion",
    per_client: bool = False,
    device: str = "auto",
    seed: int = 0,
    out: Path | None = None,
    resume: bool = False,
    steps: int = IPPOTraining.steps,
    episodes: int = 20,
) -> None:
    """Train IPPO. `edgegym train ippo --help` lists every other setting.

    Args:
        scenario: static, mobile, uniform, batched or poisson.
        reward: paper is the slides' formula; congestion also pays for taking turns.
        per_client: Give each client a policy of its own, as in Algorithm 1.
        device: auto, cpu, cuda or cuda:N.
        seed: Seeds the initial weights and the training episodes.
        out: The run directory. The default is a name under runs/.
        resume: Continue from the last checkpoint in that directory.
        steps: The number of training steps.
        episodes: How many test episodes the final table uses.
    """
    config = IPPOTraining(
        scenario=scenario,
        reward=reward,
        model=ActorCriticConfig(shared=not per_client),
        steps=steps,
        device=device,
        seed=seed,
        out=out,
        resume=resume,
    )
    run = train(config)
    if not is_main_process():
        return

    baselines = ("deadline", "always", "random-station", *SCHEDULERS)
    agents_by_label = {"ippo": run} | {name: name for name in baselines}
    results = agents.evaluate(
        agents_by_label, "station", episodes, scenario=scenario, reward=reward
    )
    print(results)
    results.save(run / "test")

    save_learning_curve(run)
    save_ratios(results, run / "ratios.png")
    print(f"Checkpoints, logs, learning_curve.png and ratios.png are in {run}")


if __name__ == "__main__":
    with exit_on_error():
        tyro.cli(main)
