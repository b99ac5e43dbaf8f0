"""Times DSAM against the literal equations, and IPPO against Stable-Baselines3."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO

from agents.dsam.training import PRESETS
from agents.graph.config import GraphTraining
from agents.ippo.config import IPPOTraining
from agents.ippo.model import ActorCriticConfig
from agents.reinforce.policy import PolicyAgent
from benchmarks.harness import measure_seconds, print_result, run_python, time_interleaved
from benchmarks.oracles import dsam as literal
from eua_gym import Scenario
from station_gym.sb3 import StationVecEnv

CPU = torch.device("cpu")
PEAK_MEMORY = """
import dataclasses, resource, torch
from agents.dsam.training import PRESETS
config = dataclasses.replace(PRESETS["paper"], mixed_precision=False)
device = torch.device("cpu")
config.resolve_defaults(device).build_learner(device).step(0)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def _build_learner(config: Any) -> Any:
    return config.resolve_defaults(CPU).build_learner(CPU)


def _time_step(config: Any, repeats: int = 5) -> float:
    learner = _build_learner(config)
    return measure_seconds(lambda: learner.step(0), repeats)


def time_dsam() -> None:
    """the paper's size (500 users, 65 servers, width 256) against the literal implementation"""
    paper = replace(PRESETS["paper"], batch_size=8, validation_instances=1)
    learner = _build_learner(paper)
    model = learner.model
    instances = [Scenario().sample(seed) for seed in range(8)]
    agent = PolicyAgent(model)
    with torch.inference_mode():
        timings = {
            "literal": lambda: literal.run_rollouts(model, instances[:1]),
            "ours": lambda: [agent.allocate(instance) for instance in instances],
        }
        slow, fast = time_interleaved(timings).values()
    fast /= len(instances)
    print_result(
        "one allocation: literal, ours",
        f"{1000 * slow:.0f} ms, {1000 * fast:.1f} ms: {slow / fast:.1f} ×",
    )

    def literal_step() -> None:
        model.train().zero_grad()
        literal.compute_scst_loss(
            model, instances, np.random.default_rng(0).random((8, 500))
        ).backward()
        learner.optimizer.step()

    slow = measure_seconds(literal_step, 3)
    print_result("literal SCST step, batch of 8", f"{slow:.2f} s, {8 / slow:.1f} episodes/s")
    for precision, mixed in (("float32", False), ("the preset's mixed precision", True)):
        config = replace(paper, mixed_precision=mixed)
        fast = _time_step(config)
        print_result(f"SCST step, {precision}", f"{fast:.3f} s: {slow / fast:.1f} ×")
        fast = _time_step(replace(config, baseline="shared", samples=64), 3)
        print_result(
            f"64 shared samples, {precision}",
            f"{512 / fast:.0f} episodes/s: {64 * slow / fast:.0f} ×",
        )
    print_result(
        "peak memory of a float32 step on a batch of 100",
        f"{int(run_python('-c', PEAK_MEMORY)) / 1e6:.1f} GB",
    )
    for name, preset in (("quick preset", PRESETS["quick"]), ("graph", GraphTraining())):
        print_result(
            name, f"{preset.batch_size * preset.samples / _time_step(preset, 20):.0f} episodes/s"
        )


def time_ippo() -> None:
    """samples per second: two 64-64 ReLU networks, 102,400 samples an update, one epoch of 16"""
    config: Any = IPPOTraining().resolve_defaults(CPU)
    samples = config.num_envs * 100 * config.rounds
    peer = PPO(
        "MlpPolicy",
        StationVecEnv(config.num_envs),
        n_steps=config.rounds,
        batch_size=samples // config.minibatches,
        n_epochs=config.epochs,
        policy_kwargs={"activation_fn": torch.nn.ReLU},
        device="cpu",
    )
    variants = {
        "shared, the default (mixed precision)": config,
        "shared, float32": replace(config, mixed_precision=False),
        "per client": replace(config, model=ActorCriticConfig(shared=False)),
    }
    functions: dict[str, Any] = {"peer": partial(peer.learn, samples, reset_num_timesteps=False)}
    functions |= {name: partial(_build_learner(one).step, 0) for name, one in variants.items()}
    times = time_interleaved(functions, 16)
    slow = times.pop("peer")
    print_result("Stable-Baselines3 PPO on our VecEnv", f"{samples / slow:,.0f}")
    for name, fast in times.items():
        print_result(f"IPPO, {name}", f"{samples / fast:,.0f}: {slow / fast:.1f} ×")
