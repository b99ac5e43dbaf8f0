"""Train PPO with action masks under TorchRL. Needs the integrations extra."""

from typing import Any

import gymnasium
import torch
import tyro
from tensordict.nn import InteractionType, TensorDictModule
from torch import Tensor, nn
from torchrl.envs import GymWrapper
from torchrl.modules import MaskedCategorical, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE


class Scorer(nn.Module):
    def __init__(self, n_features: int) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(n_features, 32), nn.Tanh(), nn.Linear(32, 1))

    def forward(self, candidates: Tensor, action_mask: Tensor) -> tuple[Tensor, Tensor]:
        return nn.functional.pad(self.network(candidates)[..., 0], (0, 1)), action_mask > 0


def main(iterations: int = 30, num_envs: int = 32, n_users: int = 500) -> None:
    """Each iteration learns from one whole episode in each env."""
    options: dict[str, Any] = {"observation": "candidates", "reward": "dense", "n_users": n_users}
    native = gymnasium.make_vec("eua_gym:EUA-v0", num_envs, autoreset_mode="Disabled", **options)
    env = GymWrapper(native, categorical_action_encoding=True)
    env.set_seed(0)
    n_features, n_context = (
        env.observation_spec[key].shape[-1] for key in ("candidates", "context")
    )
    actor = ProbabilisticActor(
        TensorDictModule(Scorer(n_features), ["candidates", "action_mask"], ["logits", "mask"]),
        in_keys=["logits", "mask"],
        distribution_class=MaskedCategorical,
        default_interaction_type=InteractionType.RANDOM,
        return_log_prob=True,
    )
    value_network = nn.Sequential(nn.Linear(n_context, 64), nn.Tanh(), nn.Linear(64, 1))
    critic = ValueOperator(value_network, in_keys=["context"])
    estimator = GAE(gamma=1.0, lmbda=1.0, value_network=critic)
    loss_module = ClipPPOLoss(actor, critic, entropy_bonus=False, normalize_advantage=True)
    optimizer = torch.optim.Adam(loss_module.parameters(), 5e-3)

    for iteration in range(1, iterations + 1):
        with torch.no_grad():
            episodes = env.rollout(n_users, actor)
            data = estimator(episodes).reshape(-1)
        for indices in torch.randperm(len(data)).chunk(8):
            losses = loss_module(data[indices])
            optimizer.zero_grad()
            (losses["loss_objective"] + losses["loss_critic"]).backward()
            optimizer.step()
        mean_return = episodes["next", "reward"].sum() / num_envs
        print(f"iteration {iteration}: mean return {mean_return:.3f}")


if __name__ == "__main__":
    tyro.cli(main)
