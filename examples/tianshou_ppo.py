"""Train PPO with action masks under Tianshou. Needs the integrations extra."""

from typing import Any

import gymnasium
import torch
import tyro
from tianshou.algorithm import PPO
from tianshou.algorithm.modelfree.reinforce import ProbabilisticActorPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.utils.torch_utils import policy_within_training_step, torch_train_mode
from torch import Tensor, nn


class Actor(nn.Module):
    def __init__(self, n_features: int) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(n_features, 32), nn.Tanh(), nn.Linear(32, 1))

    def forward(self, obs: Any, state: Any = None, info: Any = None) -> tuple[Tensor, Any]:
        logits = nn.functional.pad(self.network(torch.as_tensor(obs.candidates))[..., 0], (0, 1))
        return logits.masked_fill(torch.as_tensor(obs.action_mask) == 0, -1e9), state


class Critic(nn.Module):
    def __init__(self, n_context: int) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(n_context, 64), nn.Tanh(), nn.Linear(64, 1))

    def forward(self, obs: Any) -> Tensor:
        return self.network(torch.as_tensor(obs.context))


def main(iterations: int = 30, num_envs: int = 16, n_users: int = 500) -> None:
    """Each iteration learns from one whole episode in each env."""

    def make_env() -> Any:
        return gymnasium.make(
            "eua_gym:EUA-v0", observation="candidates", reward="dense", n_users=n_users
        )

    env = make_env()
    step_count = num_envs * n_users
    policy = ProbabilisticActorPolicy(
        actor=Actor(env.observation_space["candidates"].shape[1]),
        dist_fn=lambda logits: torch.distributions.Categorical(logits=logits),
        action_space=env.action_space,
        action_scaling=False,
    )
    critic = Critic(env.observation_space["context"].shape[0])
    algorithm = PPO(
        policy=policy,
        critic=critic,
        optim=AdamOptimizerFactory(lr=5e-3),
        gamma=1.0,
        gae_lambda=1.0,  # The critic does not see the servers.
    )
    buffer = VectorReplayBuffer(step_count, num_envs)
    collector = Collector(algorithm, DummyVectorEnv([make_env] * num_envs), buffer)
    collector.reset()
    for iteration in range(1, iterations + 1):
        with policy_within_training_step(policy):
            returns = collector.collect(n_step=step_count).returns
            with torch_train_mode(algorithm):
                algorithm.update(buffer, batch_size=step_count // 8, repeat=1)
        collector.reset_buffer()
        print(f"iteration {iteration}: mean return {returns.mean():.3f}")


if __name__ == "__main__":
    tyro.cli(main)
