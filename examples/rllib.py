"""Train PPO with action masks under Ray RLlib, on either env. Needs the rllib extra."""

from typing import Any, Literal

import gymnasium
import ray
import torch
import tyro
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.tune.registry import register_env
from torch import nn

import station_gym


class MaskedMLP(TorchRLModule, ValueFunctionAPI):
    """Scales every field of the observation by its bounds, and applies the action mask."""

    def setup(self) -> None:
        fields = self.observation_space.items()
        self.boxes = {name: box for name, box in fields if name != "action_mask"}
        size = sum(box.low.size for box in self.boxes.values())
        self.actor, self.critic = (
            nn.Sequential(nn.Linear(size, 128), nn.Tanh(), nn.Linear(128, outputs))
            for outputs in (int(self.action_space.n), 1)
        )

    def compute_features(self, batch: dict[str, Any]) -> torch.Tensor:
        parts = []
        for name, box in self.boxes.items():
            values = batch[Columns.OBS][name]
            low = values.new_tensor(box.low)
            high = values.new_tensor(box.high)
            parts.append((2 * (values - low) / (high - low) - 1).flatten(1))
        return torch.cat(parts, dim=1)

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        is_masked = batch[Columns.OBS]["action_mask"] == 0
        return {
            Columns.ACTION_DIST_INPUTS: self.actor(self.compute_features(batch)).masked_fill(
                is_masked, -1e9
            )
        }

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> torch.Tensor:
        return self.critic(self.compute_features(batch))[:, 0]


class StationMultiAgentEnv(MultiAgentEnv):
    """RLlib's own PettingZoo wrapper knows only the first agents, and so fails on arrivals."""

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__()
        self.env = env = station_gym.parallel_env(**options)
        self.possible_agents = env.possible_agents
        self.observation_spaces = {
            name: env.observation_space(name) for name in env.possible_agents
        }
        self.action_spaces = {name: env.action_space(name) for name in env.possible_agents}

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observations, infos = self.env.reset(seed=seed)
        self.agents = list(observations)
        return observations, infos

    def step(self, actions: dict[str, Any]) -> Any:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        self.agents = list(observations)
        terminated["__all__"] = all(terminated.values())
        truncated["__all__"] = not self.env.agents and not terminated["__all__"]
        return observations, rewards, terminated, truncated, infos


def main(env: Literal["eua", "station"] = "eua", iterations: int = 20, workers: int = 1) -> None:
    """Each iteration learns from 2,000 steps of EUA, or 256 rounds of 20 clients."""
    ray.init(include_dashboard=False)
    # A worker's first step compiles the env, which can exceed the default of 60 s under load.
    config = PPOConfig().env_runners(num_env_runners=workers, sample_timeout_s=600)
    config.rl_module(rl_module_spec=RLModuleSpec(MaskedMLP))
    config.training(lr=1e-3, num_epochs=4, minibatch_size=128)
    if env == "eua":
        register_env(env, lambda options: gymnasium.make("eua_gym:EUA-v0", **options))
        config.environment(env, env_config={"reward": "dense"})
        config.training(gamma=1.0, train_batch_size_per_learner=2000)
    else:
        register_env(env, lambda options: StationMultiAgentEnv(dict(options)))
        config.environment(env, env_config={"n_clients": 20, "max_cycles": 128})
        config.multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")
        config.training(lambda_=0.8, train_batch_size_per_learner=256)
    algorithm = config.build_algo()
    for iteration in range(1, iterations + 1):
        mean_return = algorithm.train()["env_runners"]["episode_return_mean"]
        print(f"iteration {iteration}: mean return {mean_return:.3f}")
    algorithm.stop()


if __name__ == "__main__":
    tyro.cli(main)
