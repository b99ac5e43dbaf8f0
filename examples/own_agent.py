"""Write a policy, run it in the env, and evaluate it beside ours."""

import gymnasium
import numpy as np

import agents


def select_best_fit(observation: dict[str, np.ndarray]) -> int:
    """Prefer an active server and, among those, the one with the least residual capacity."""
    servers = observation["servers"]
    legal = observation["action_mask"][:-1] > 0
    if not legal.any():
        return len(servers)  # the cloud
    min_residual = servers[:, 3:7].min(axis=1)
    active = servers[:, 7]
    return int(np.where(legal, 1000 * active - min_residual, -np.inf).argmax())


if __name__ == "__main__":
    env = gymnasium.make("eua_gym:EUA-v0")
    observation, info = env.reset(seed=0)
    terminated = False
    while not terminated:
        observation, reward, terminated, truncated, info = env.step(select_best_fit(observation))
    print(f"One episode: reward {info['reward']:.3f}, {info['allocated']:.1%} of users allocated\n")

    results = agents.evaluate([select_best_fit, "mcf", "dsam", "graph"], "EUA-v0", instances=200)
    print(results)
    print(results.compare(against="mcf").to_string(index=False))
