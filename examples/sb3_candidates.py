"""Train a stock MaskablePPO on the candidate observation. Needs the sb3 extra."""

from typing import Any

import tyro
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import VecNormalize

import agents
from eua_gym.sb3 import EUAVecEnv


def main(updates: int = 150, num_envs: int = 64, seed: int = 0, instances: int = 500) -> None:
    """Each update learns from one whole episode in each env."""
    envs = EUAVecEnv("EUA-v0", num_envs, observation="candidates", reward="dense")
    settings: dict[str, Any] = {"n_steps": 500, "batch_size": 1000, "n_epochs": 2, "gamma": 1}
    model = MaskablePPO(
        "MultiInputPolicy",
        VecNormalize(envs, norm_obs=False, gamma=1, clip_reward=100),
        learning_rate=lambda remaining: 1e-3 * remaining,
        gae_lambda=1,  # A decision's effect comes hundreds of steps later.
        seed=seed,
        verbose=1,
        **settings,
    )
    model.learn(updates * num_envs * 500, log_interval=25)
    print(agents.evaluate({"greedy": "greedy", "maskable-ppo": model}, "EUA-v0", instances))


if __name__ == "__main__":
    tyro.cli(main)
