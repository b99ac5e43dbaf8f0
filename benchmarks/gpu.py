"""Times the envs and trainers on a GPU. Compilation is reported apart. It needs the EUA dataset."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
import torch

import agents
from agents.dsam.training import PRESETS
from agents.ippo.config import IPPOTraining
from agents.mlp.config import PolicyTraining
from agents.training.checkpoints import Checkpoint
from agents.training.devices import seed_torch, select_device
from benchmarks.harness import MELBOURNE, format_mean, print_result, run_sections
from station_gym import StationVectorEnv

POOL_SIZE = 4096
EUA_STEP_COUNT = 1002  # Two episodes of 500 users, and their resets.


def _time_on_gpu(function: Any) -> float:
    torch.cuda.synchronize()
    start_time = time.perf_counter()
    function()
    torch.cuda.synchronize()
    return time.perf_counter() - start_time


def time_envs() -> None:
    """steps per second through step(), taking the first legal action"""
    print_result("GPU", torch.cuda.get_device_name())
    options: dict[str, Any] = {"observation": "candidates", "problem_pool": POOL_SIZE}
    env = gymnasium.make_vec("eua_gym:EUA-v0", 65_536, device="cuda", **options)

    def play_eua(step_count: int) -> None:
        for _ in range(step_count):
            env.step(env.action_masks().byte().argmax(dim=1))  # type: ignore[attr-defined]

    compilation = _time_on_gpu(env.reset) + _time_on_gpu(lambda: play_eua(2))
    seconds = _time_on_gpu(lambda: play_eua(EUA_STEP_COUNT))
    rate = EUA_STEP_COUNT * env.num_envs / seconds / 1e6
    print_result("EUA, candidates, 65,536 pooled envs, resets included", f"{rate:.0f} million")
    print_result("  compilation", f"{compilation:.0f} s")
    stations = StationVectorEnv(4096, device="cuda")
    actions = stations.reset(0).masks.argmax(dim=2)
    stations.step(actions)
    seconds = _time_on_gpu(lambda: [stations.step(actions) for _ in range(100)])
    print_result(
        "station, 4,096 × 100 clients: agent-steps",
        f"{100 * actions.numel() / seconds / 1e6:.0f} million",
    )


def _train_learner(config: Any, warm_up_steps: int = 3) -> tuple[Any, Any, float, float]:
    """Return the resolved config, its trained learner, and the set-up and training seconds."""
    device = select_device("cuda")
    config = replace(config, device_step=True).resolve_defaults(device)
    start_time = time.perf_counter()
    seed_torch(device, config.seed)
    learner = config.build_learner(device)
    _time_on_gpu(lambda: [learner.step(index) for index in range(warm_up_steps)])
    setup = time.perf_counter() - start_time
    seconds = _time_on_gpu(lambda: [learner.step(i) for i in range(warm_up_steps, config.steps)])
    return config, learner, setup, seconds * config.steps / (config.steps - warm_up_steps)


def _evaluate_learner(config: Any, learner: Any, *arguments: Any, **options: Any) -> Any:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "weights.safetensors"
        weights = learner.model.state_dict()
        Checkpoint(config.get_kind(), config.get_hyperparameters(), config.steps, weights).save(
            path
        )
        return agents.evaluate([path], *arguments, progress=False, **options).rows


def time_paper_preset() -> None:
    """DSAM's paper preset"""
    _, _, setup, seconds = _train_learner(replace(PRESETS["paper"], env=MELBOURNE, steps=300))
    print_result(
        "ms per step; set-up and compilation", f"{1000 * seconds / 300:.2f}; {setup:.0f} s"
    )


def _report_dsam(**changes: Any) -> None:
    config, learner, setup, seconds = _train_learner(
        replace(PRESETS["gpu"], env=MELBOURNE, **changes)
    )
    reward = format_mean(_evaluate_learner(config, learner, MELBOURNE, 1000)["reward"])
    print_result(f"{config.steps:,} steps in {seconds:.1f} s; set-up {setup:.0f} s", f"R {reward}")


def train_gpu_preset() -> None:
    """DSAM's gpu preset, tested on 1,000 Melbourne instances"""
    _report_dsam()


def train_gpu_preset_longer() -> None:
    """the same with a wider network and more steps"""
    model = replace(PRESETS["gpu"].model, user_width=64, layers=2, heads=4, feed_forward=128)
    _report_dsam(model=model, steps=20_000, learning_rate=3e-3, batch_size=64)


def train_mlp() -> None:
    """train_policy with mlp, tested on 1,000 instances of EUA-v0"""
    config, learner, setup, seconds = _train_learner(
        PolicyTraining(steps=60, problem_pool=POOL_SIZE)
    )
    rate = config.steps * config.batch_size * config.samples * 500 / seconds / 1e6
    reward = format_mean(_evaluate_learner(config, learner, "EUA-v0", 1000)["reward"])
    print_result(
        f"{seconds:.1f} s; set-up {setup:.0f} s", f"{rate:.1f} million env steps/s; R {reward}"
    )


def train_ippo() -> None:
    """IPPO on mobile, tested on 20 episodes"""
    config, learner, setup, seconds = _train_learner(
        IPPOTraining(steps=160, problem_pool=POOL_SIZE)
    )
    rate = config.steps * config.num_envs * config.rounds * 100 / seconds / 1e6
    alpha = format_mean(_evaluate_learner(config, learner, "station", 20)["alpha"], 1, 3)
    print_result(
        f"{seconds:.1f} s; set-up {setup:.0f} s", f"{rate:.1f} million samples/s; α {alpha}"
    )


if __name__ == "__main__":
    sections = (time_envs, time_paper_preset, train_gpu_preset, train_mlp, train_ippo)
    run_sections(__doc__, *sections, optional=[train_gpu_preset_longer])
