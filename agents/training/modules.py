"""Builds a user's torch module."""

from gymnasium import Space
from torch import nn

from edgegym.user_code import UserCodeError, get_callable_name


def build_module(factory: object, observation_space: Space) -> nn.Module:
    """Return factory(observation_space), or raise an error that names the factory."""
    if isinstance(factory, nn.Module) or not callable(factory):
        raise ValueError(
            "policy must be a module class, or a function from the observation space to a module, "
            f"so that the run's seed sets its initial weights; got {factory!r:.80}"
        )
    module = factory(observation_space)
    if not isinstance(module, nn.Module) or not any(p.requires_grad for p in module.parameters()):
        raise UserCodeError(
            f"{get_callable_name(factory)} must return a torch.nn.Module with trainable "
            f"parameters, got {module!r:.80}"
        )
    return module
