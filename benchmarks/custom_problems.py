"""Measures the trainer and the solvers on a user's own network, instances and objective."""

import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.policies import MaskableMultiInputActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

import agents
from agents.heuristics.table import STATIC_HEURISTICS
from agents.mlp.config import PolicyTraining
from agents.mlp.model import MLPPolicy
from benchmarks.harness import format_mean, print_result, run_sections, time_interleaved
from eua_gym import HotspotGenerator, LinearObjective
from eua_gym.sb3 import EUAVecEnv

STATIC_BASELINES = ("cloud", "marginal-gain", *STATIC_HEURISTICS)
DISTANCE_OBJECTIVE = LinearObjective(server_cost=2, distance_cost=0.003)


class Scorer(nn.Module):
    """The module of the guide "Your own policy"."""

    def __init__(self, space: Any) -> None:
        super().__init__()
        self.rows = nn.Linear(space["candidates"].shape[1], 32)
        self.context = nn.Linear(space["context"].shape[0], 32)
        self.output = nn.Linear(32, 1)

    def forward(self, observation: dict[str, Tensor]) -> Tensor:
        context = self.context(observation["context"])[:, None]
        scores = self.output((self.rows(observation["candidates"]) + context).relu())
        return nn.functional.pad(scores[..., 0], (0, 1))


def _train_and_print(policy: Any, steps: int, **env_options: Any) -> None:
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        run = agents.train_policy(policy, steps=steps, out=Path(directory), **env_options)
        print_result(f"{steps} steps", f"{time.perf_counter() - start_time:.0f} s")
        trained = run if policy == "mlp" else (run, {"policy": policy})
        entries = {"trained": trained} | {name: name for name in STATIC_BASELINES}
        print(agents.evaluate(entries, "EUA-v0", 1000, **env_options))


def train_own_module() -> None:
    """a 12-line module on EUA-v0"""
    _train_and_print(Scorer, 280)


def train_on_hotspots() -> None:
    """mlp with hot-spot users and a distance cost"""
    _train_and_print("mlp", 200, generator=HotspotGenerator(), objective=DISTANCE_OBJECTIVE)


def compare_search_with_milp() -> None:
    """100 hot-spot users and a distance cost, 50 instances"""
    options: dict[str, Any] = {"generator": HotspotGenerator(n_users=100), "jobs": -1}
    names = ["search", "optimal"]
    rows = agents.evaluate(names, "EUA-v0", 50, objective=DISTANCE_OBJECTIVE, **options).rows
    values = rows.pivot_table("reward", "instance", "agent")
    print_result("search below the MILP, %", format_mean(1 - values.search / values.optimal))
    print_result("proved", f"{rows.proved.dropna().mean():.0%}")


class _NetworkExtractor(BaseFeaturesExtractor):
    """Gives SB3 the logits of MLPPolicy as features, so that both train the same network."""

    def __init__(self, space: Any) -> None:
        super().__init__(space, space["action_mask"].shape[0])
        self.network = MLPPolicy(space)

    def forward(self, observation: dict[str, Tensor]) -> Tensor:
        return self.network(observation)


def time_trainer() -> None:
    """env steps per second with mlp's network and one epoch; MaskablePPO has 64 envs"""
    device = torch.device("cpu")
    config: Any = PolicyTraining().resolve_defaults(device)
    peer = MaskablePPO(
        MaskableMultiInputActorCriticPolicy,
        EUAVecEnv("EUA-v0", 64, observation="candidates"),
        n_steps=500,
        batch_size=4000,
        n_epochs=1,
        policy_kwargs={"features_extractor_class": _NetworkExtractor, "net_arch": []},
        device=device,
    )
    functions: dict[str, Any] = {"peer": partial(peer.learn, 32_000, reset_num_timesteps=False)}
    times = time_interleaved(functions | {"ours": partial(config.build_learner(device).step, 0)})
    slow = 32_000 / times["peer"]
    fast = config.batch_size * config.samples * 500 / times["ours"]
    print_result("MaskablePPO, train_policy", f"{slow:,.0f}, {fast:,.0f}: {fast / slow:.1f} ×")


if __name__ == "__main__":
    sections = (train_own_module, train_on_hotspots, compare_search_with_milp, time_trainer)
    run_sections(__doc__, *sections)
