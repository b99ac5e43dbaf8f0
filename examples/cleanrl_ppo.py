"""PPO on the candidate observation in one file, in the style of CleanRL."""

import gymnasium
import numpy as np
import torch
import tyro
from torch import Tensor, nn
from torch.distributions import Categorical

import agents


class Actor(nn.Module):
    def __init__(self, n_features: int) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(n_features, 32), nn.Tanh(), nn.Linear(32, 1))

    def forward(self, observation: dict[str, Tensor]) -> Tensor:
        logits = nn.functional.pad(self.network(observation["candidates"])[..., 0], (0, 1))
        return logits.masked_fill(observation["action_mask"] == 0, -1e9)


def main(iterations: int = 40, num_envs: int = 64, n_users: int = 500, seed: int = 0) -> None:
    """Each iteration learns from one whole episode in each env."""
    torch.manual_seed(seed)
    options = {"observation": "candidates", "reward": "dense", "max_candidates": 8}
    envs = gymnasium.make_vec("eua_gym:EUA-v0", num_envs, n_users=n_users, **options)  # type: ignore[arg-type]
    example, _ = envs.reset(seed=seed * num_envs)  # Adjacent seeds would share instances.
    actor = Actor(example["candidates"].shape[2])
    critic = nn.Sequential(nn.Linear(example["context"].shape[1], 64), nn.Tanh(), nn.Linear(64, 1))
    optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], 5e-3)

    for iteration in range(1, iterations + 1):
        observation, _ = envs.reset()
        steps = []
        for _ in range(n_users):
            row = {key: torch.from_numpy(value) for key, value in observation.items()}
            with torch.no_grad():
                distribution = Categorical(logits=actor(row), validate_args=False)
                row["action"] = distribution.sample()
                row["log_prob"] = distribution.log_prob(row["action"])
                row["value"] = critic(row["context"])[:, 0]
            observation, reward, _, _, info = envs.step(row["action"].numpy())
            steps.append(row | {"reward": 20 * torch.from_numpy(reward).float()})

        # Monte Carlo advantages (GAE with λ = 1), as the critic does not see the servers.
        later_return = torch.zeros(num_envs)
        for row in reversed(steps):
            later_return = later_return + row["reward"]
            row["advantage"] = later_return - row["value"]
        data = {key: torch.cat([row[key] for row in steps]) for key in steps[0]}

        for indices in torch.randperm(n_users * num_envs).chunk(8):
            batch = {key: value[indices] for key, value in data.items()}
            log_prob = Categorical(logits=actor(batch)).log_prob(batch["action"])
            ratio = (log_prob - batch["log_prob"]).exp()
            advantage = (batch["advantage"] - batch["advantage"].mean()) / batch["advantage"].std()
            policy_loss = -torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
            error = critic(batch["context"])[:, 0] - batch["value"] - batch["advantage"]
            optimizer.zero_grad()
            (policy_loss + 0.5 * error.square().mean()).backward()
            optimizer.step()
        print(f"iteration {iteration}: mean return {np.mean(info['reward']):.3f}")

    agent = agents.as_agent(actor, max_candidates=8)
    print(agents.evaluate({"greedy": "greedy", "ppo": agent}, instances=100, n_users=n_users))


if __name__ == "__main__":
    tyro.cli(main)
