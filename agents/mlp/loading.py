"""Builds mlp or a user's module, and loads a checkpoint of either."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from torch import nn

import eua_gym
from agents.mlp.model import MLPPolicy
from agents.registry import CUSTOM_POLICY_KIND
from agents.reinforce.module_agent import ModuleAgent
from agents.training.checkpoints import Checkpoint
from agents.training.devices import fork_rng
from agents.training.modules import build_module
from edgegym.text import format_count
from eua_gym.core.objectives import Objective
from eua_gym.feature_observation import FEATURE_KEYS
from eua_gym.observation import ObservationConfig

DEFAULT_WIDTH = 32
_OBJECTIVE_CLASSES = {
    "LinearObjective": eua_gym.LinearObjective,
    "UtilizationObjective": eua_gym.UtilizationObjective,
}
type ModuleFactory = Callable[[spaces.Dict], nn.Module]


def build_policy(
    policy: ModuleFactory | str, width: int | None, observation_space: spaces.Dict
) -> nn.Module:
    """Return the module of "mlp", or of a user's factory."""
    if policy != "mlp":
        return build_module(policy, observation_space)
    if "candidates" not in observation_space.spaces:
        raise ValueError('mlp requires observation="candidates"')
    return MLPPolicy(observation_space, width or DEFAULT_WIDTH)


def _restore_observation_space(shapes: Mapping[str, tuple[int, ...]]) -> spaces.Dict:
    fields: dict[str, spaces.Space] = {
        key: spaces.Box(-np.inf, np.inf, shape) for key, shape in shapes.items()
    }
    fields["action_mask"] = spaces.MultiBinary(shapes["action_mask"][0])
    return spaces.Dict(fields)


class TrainedModuleAgent(ModuleAgent):
    """A checkpoint of mlp or of a user's module. In an env, it observes the env's objective.

    Args:
        checkpoint: The weights and the settings of the training.
        policy: The class of a user's module.
        objective: The objective that allocate shows it. The default is that of its training.
        device: The torch device of the module.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        *,
        policy: ModuleFactory | None = None,
        objective: Objective | None = None,
        device: str = "cpu",
    ) -> None:
        if checkpoint.kind == CUSTOM_POLICY_KIND and policy is None:
            raise ValueError(
                "this checkpoint holds only the weights of your own network: pass its class, as in "
                "agents.load(run, policy=MyPolicy) or RUN,policy=my_module:MyPolicy"
            )
        config = checkpoint.config
        shapes = {key: tuple(shape) for key, shape in config["shapes"].items()}
        with fork_rng():
            space = _restore_observation_space(shapes)
            module = build_policy(policy or "mlp", config["width"], space)
        checkpoint.load_weights(module, "policy")
        if isinstance(module, MLPPolicy):  # It scores any number of candidates.
            shapes.pop("candidates")
            shapes.pop("action_mask")
        # Weights that saw the objective's columns only as zeros must continue to.
        observe_objective = False if config.get("observes_objective") is False else None
        observation = ObservationConfig(
            **config["observation"], observe_objective=observe_objective
        )
        if config.get("hides_server_costs"):
            observation = replace(observation, observe_server_costs=False)
        super().__init__(module, observation, device, shapes, config["candidate_columns"])
        self._objective = objective
        self._objective_class: str | None = config.get("objective_class")
        self._objective_fields: dict[str, Any] | str | None = config.get("objective_fields")

    def _check_shapes(self, shapes: Mapping[str, tuple[int, ...] | None]) -> None:
        """Report missing features first, as no observation option can supply them."""
        mismatches = []
        for key in FEATURE_KEYS:
            *_, expected_count = self.input_shapes.get(key, (0,))
            *_, count = shapes.get(key) or (0,)
            if expected_count not in (0, count):
                columns = format_count(expected_count, "column")
                mismatches.append(f"{columns} of {key} (the env's problems have {count})")
        if mismatches:
            raise ValueError(
                f"the policy was trained with {' and '.join(mismatches)}; give each Instance or "
                "Trace the features of the training"
            )
        super()._check_shapes(shapes)

    def get_default_objective(self) -> Objective | None:
        if self._objective is not None or self.observation_config.observe_objective is False:
            return self._objective
        if self._objective_class in _OBJECTIVE_CLASSES and isinstance(self._objective_fields, dict):
            return _OBJECTIVE_CLASSES[self._objective_class](**self._objective_fields)
        if self._objective_class is not None:
            raise ValueError(
                f"the policy was trained on a {self._objective_class} with code of your own, which "
                "a checkpoint cannot hold: pass it to agents.load as objective="
            )
        return None


def build_agent(checkpoint: Checkpoint) -> Callable[..., ModuleAgent]:
    return partial(TrainedModuleAgent, checkpoint)
