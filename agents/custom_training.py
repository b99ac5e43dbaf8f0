"""train_policy: trains a user's own network on any of the envs."""

from dataclasses import fields
from pathlib import Path
from typing import Any

from agents.envs import STATION_IDS
from agents.ippo.config import IPPOTraining
from agents.mlp.config import PolicyTraining
from agents.mlp.loading import ModuleFactory
from agents.training import train


def train_policy(policy: ModuleFactory | str, env: str = "EUA-v0", **options: Any) -> Path:
    """Train a torch module, and return the path of its run directory.

    An EUA env trains it on the candidate observation, by a policy gradient with a clipped ratio.
    The station env trains it as IPPO's shared actor.

    Args:
        policy: A module class, or any function from the observation space to a module; or "mlp".
            The module maps a dict of tensors with a leading batch axis to (batch, n_actions)
            logits. It must keep no state between calls. The trainer applies the mask.
        env: A registered EUA id without wrappers, or "station".
        options: Fields of PolicyTraining (IPPOTraining for "station"), such as steps, out, seed,
            resume, device, generator and objective. Any other keyword is an env option.
    """
    config_type = IPPOTraining if env in STATION_IDS else PolicyTraining
    names = {field.name for field in fields(config_type)}
    settings = {name: value for name, value in options.items() if name in names}
    env_options = {name: value for name, value in options.items() if name not in names}
    settings["env_options"] = settings.get("env_options", {}) | env_options
    if env not in STATION_IDS:
        settings["env"] = env
    return train(config_type(policy=policy, **settings))
