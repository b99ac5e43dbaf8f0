"""Train MaskablePPO with DSAM's decoder as its policy. Needs the sb3 extra."""

import tyro
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

import agents
from agents.dsam.sb3 import DSAMPolicy
from eua_gym.sb3 import EUAVecEnv


def main(
    env: str = "EUA-v0", updates: int = 400, num_envs: int = 64, seed: int = 0, instances: int = 200
) -> None:
    """Each update learns from one whole episode in each env."""
    # The dense reward and a discount of 1: a reward 500 steps away must count in full.
    envs = VecMonitor(EUAVecEnv(env, num_envs, reward="dense"))
    model = MaskablePPO(
        DSAMPolicy,
        VecNormalize(envs, norm_obs=False, gamma=1, clip_reward=100),
        n_steps=500,
        batch_size=1000,
        n_epochs=1,
        gamma=1,
        gae_lambda=0.9,
        learning_rate=lambda remaining: 1.5e-3 * remaining,
        seed=seed,
        verbose=1,
    )
    model.learn(updates * num_envs * 500, log_interval=10)

    agent = agents.as_agent(model)
    print(agents.evaluate({"mcf": "mcf", "maskable-ppo": agent}, env, instances))
    print(f"Illegal actions in the evaluation: {agent.illegal_actions}")


if __name__ == "__main__":
    tyro.cli(main)
