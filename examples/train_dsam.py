"""Train DSAM, then compare it with the heuristics on instances that it has never seen."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import tyro

import agents
from agents.cli import exit_on_error
from agents.dsam.training import PRESETS
from agents.evaluation.suites import EUASuite
from agents.training import train
from agents.training.distributed import is_main_process
from agents.training.run_directory import save_learning_curve
from eua_gym.rendering import save_map


def main(
    env: str = "EUA-v0",
    preset: Literal["quick", "gpu", "paper"] = "quick",
    device: str = "auto",
    seed: int = 0,
    out: Path | None = None,
    resume: bool = False,
    steps: int | None = None,
    instances: int = 2000,
) -> None:
    """Train DSAM. `edgegym train dsam --help` lists every other setting.

    Args:
        env: EUA-v0, or EUA-Melbourne-v0 for the paper's scenario.
        preset: quick takes minutes on two cores; gpu and paper, the paper's size, need a GPU.
        device: auto, cpu, cuda or cuda:N.
        seed: Seeds the initial weights and the training instances.
        out: The run directory. The default is a name under runs/.
        resume: Continue from the last checkpoint in that directory.
        steps: Updates, if not the preset's.
        instances: How many test instances the final table uses.
    """
    config = replace(PRESETS[preset], env=env, device=device, seed=seed, out=out, resume=resume)
    run = train(config if steps is None else replace(config, steps=steps))
    if not is_main_process():
        return

    agents_by_label = {"random": "random", "greedy": "greedy", "mcf": "mcf", "dsam": run}
    results = agents.evaluate(agents_by_label, env, instances)
    print(results)
    results.save(run / "test")

    save_learning_curve(run, results.summary()["reward"].drop("dsam").to_dict())
    instance = EUASuite(env).get_problem(0)
    save_map(run / "map.png", instance, agents.load(run).allocate(instance))
    print(f"Checkpoints, logs, learning_curve.png and map.png are in {run}")


if __name__ == "__main__":
    with exit_on_error():
        tyro.cli(main)
