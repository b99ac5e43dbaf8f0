"""Train one MaskablePPO policy for all clients of the station env. Needs the sb3 extra."""

import numpy as np
import tyro
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import VecNormalize

import agents
from agents.station.scripted import ArrayAgent
from station_gym.sb3 import OccupiedSlotBuffer, StationVecEnv

ROUNDS_PER_UPDATE = 64


class SB3StationAgent(ArrayAgent):
    def __init__(self, model: MaskablePPO, normalizer: VecNormalize) -> None:
        super().__init__(seed=0)
        self.model = model
        self.normalizer = normalizer

    def decide(self, observations: np.ndarray, masks: np.ndarray) -> np.ndarray:
        normalized = self.normalizer.normalize_obs(observations)
        actions, _ = self.model.predict(normalized, action_masks=masks > 0)
        return actions


def main(scenario: str = "mobile", updates: int = 100, seed: int = 0, episodes: int = 5) -> None:
    """Each update learns from 64 rounds of 400 clients."""
    envs = VecNormalize(StationVecEnv(4, scenario=scenario))
    model = MaskablePPO(
        "MlpPolicy",
        envs,
        learning_rate=2e-3,
        n_steps=ROUNDS_PER_UPDATE,
        batch_size=1600,
        n_epochs=2,
        gae_lambda=0.8,
        rollout_buffer_class=OccupiedSlotBuffer,  # Empty slots stay out of the loss.
        seed=seed,
        verbose=1,
    )
    model.learn(updates * ROUNDS_PER_UPDATE * envs.num_envs, log_interval=10)

    agents_by_label = {
        "maskable-ppo": SB3StationAgent(model, envs),
        "random": "random-station",
        "deadline": "deadline",
    }
    print(agents.evaluate(agents_by_label, "station", episodes, scenario=scenario))


if __name__ == "__main__":
    tyro.cli(main)
