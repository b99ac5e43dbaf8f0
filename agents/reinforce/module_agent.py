"""The agent that wraps a torch module from observations to logits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from agents.envs import make_simulator_for
from agents.reinforce.rollout import RolloutWorker, call_module, make_nan_error
from agents.training.devices import select_device
from eua_gym.core.instance import Instance
from eua_gym.core.objectives import LinearObjective

OBJECTIVE_OPTIONS = ("objective", "utilization_weight")
# The kernel's terms for an objective that is a plain function: its cost features are 0.
ZERO_OBJECTIVE = LinearObjective(0.0, 0.0)


class ModuleAgent:
    """Acts greedily with a module.

    Args:
        module: Maps a dict of batched tensors to (batch, n_actions) logits.
        env_options: The env options of its training that define the observation.
        device: The torch device of the module.
    """

    def __init__(self, module: nn.Module, env_options: dict[str, Any], device: str = "cpu") -> None:
        self.device = select_device(device)
        self.module, self.env_options = module.to(self.device).eval(), env_options
        self.input_shapes: dict[str, list[int]] = {}  # Those of its training, if known.

    def _check_shapes(self, shapes: dict[str, Any]) -> None:
        if any(list(shapes.get(key, ())) != shape for key, shape in self.input_shapes.items()):
            raise ValueError(
                f"the policy was trained on observations of shapes {self.input_shapes}, got "
                f"{shapes}; use the kind of env that it was trained on, with {self.env_options}"
            )

    @torch.no_grad()
    def act(self, observation: dict[str, Any]) -> Any:
        """Return the action with the largest legal logit.

        Args:
            observation: That of a single env, or a batch from a vector env, which gives an array.
        """
        tensors = {key: torch.as_tensor(a, device=self.device) for key, a in observation.items()}
        is_single = tensors["action_mask"].ndim == 1
        if is_single:
            tensors = {key: tensor[None] for key, tensor in tensors.items()}
        self._check_shapes({key: tuple(tensor.shape[1:]) for key, tensor in tensors.items()})
        mask = tensors["action_mask"] = tensors["action_mask"] > 0
        logits = call_module(self.module, tensors)
        if logits.isnan().any():
            raise make_nan_error(self.module)
        actions = logits.masked_fill(~mask, -torch.inf).argmax(dim=1)
        return int(actions) if is_single else actions.cpu().numpy()

    def play_episodes(self, problems: Sequence[Any], env_options: dict[str, Any]) -> Any:
        """Play all problems as one batch, and return the simulator.

        Args:
            problems: Instances or traces.
            env_options: The env's options, which override those of the training.
        """
        options = dict(self.env_options)
        if options.get("objective") is ZERO_OBJECTIVE or "objective" in env_options:
            objective = env_options.get("objective")
            is_linear = (
                hasattr(objective, "get_terms") and options.get("objective") is not ZERO_OBJECTIVE
            )
            env_options = env_options | {"objective": objective if is_linear else ZERO_OBJECTIVE}
            env_options.pop("utilization_weight", None)
        if env_options.keys() & set(OBJECTIVE_OPTIONS):
            options = {k: v for k, v in options.items() if k not in OBJECTIVE_OPTIONS}
        options |= env_options
        if isinstance(options.get("objective"), str):
            raise ValueError(
                "the policy was trained on a LinearObjective with functions as coefficients, which "
                "a checkpoint cannot hold: pass it as objective="
            )
        simulator = make_simulator_for(problems[0], options)
        self._check_shapes({key: space.shape for key, space in simulator.observation_space.items()})
        simulator = simulator.replicate(len(problems), skip_forced_steps=1)
        RolloutWorker(self.module, simulator, self.device).run_episodes(problems)
        return simulator

    def allocate(self, instance: Instance) -> np.ndarray:
        """Return the (n_users,) server of each user; -1 is the cloud.

        Args:
            instance: The users and servers.
        """
        return self.play_episodes([instance], {}).get_allocation(0)
