"""The settings that train mlp or a user's module, and the loading of their checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from agents.envs import OBSERVATION_OPTIONS
from agents.mlp.model import MLPPolicy
from agents.registry import CUSTOM_POLICY_KIND
from agents.reinforce.config import ReinforceConfig
from agents.reinforce.module_agent import ZERO_OBJECTIVE, ModuleAgent
from agents.reinforce.module_learner import ModuleLearner
from agents.reinforce.online_learner import OnlineLearner
from agents.training.checkpoints import Checkpoint
from agents.training.config import Hidden
from agents.training.devices import fork_rng, select_env_device
from agents.training.modules import build_module
from edgegym.validation import check_count, check_number, reject_options
from eua_gym import Instance, LinearObjective, UtilizationObjective

DEFAULT_WIDTH = 32


@dataclass(frozen=True, kw_only=True)
class PolicyTraining(ReinforceConfig):
    """Train mlp, or your own module, on any EUA env."""

    kind = "mlp"
    automatic_fields = (*ReinforceConfig.automatic_fields, "batch_size", "samples", "minibatches")

    policy: Hidden = "mlp"
    """The string mlp, or a function from the observation space to a torch module."""
    width: int | None = None
    """The size of mlp's hidden layers. The default is 32."""
    steps: int = 500
    validate_every: int = 50
    learning_rate: float = 5e-3
    warmup_steps: int = 5
    batch_size: int | None = None  # type: ignore[assignment]
    """New problems per step, over all processes. The default is 8, or 64 with envs on a GPU."""
    samples: int | None = None  # type: ignore[assignment]
    """Episodes per problem. The default is 8, or 128 with envs on a GPU."""
    minibatches: int | None = None
    """Updates per step, each on a share of its decisions, with PPO's clipped ratio. The default is
    2, or 8 in an online env or on a GPU."""
    entropy: float = 0.02
    """The entropy bonus per nat, relative to the advantages' size. It falls linearly to 0."""
    discount: float = 0.99
    """The discount per slot of local credit in an online env."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("discount", self.discount, 0, 1)
        if self.policy != "mlp":
            reject_options("with your own policy", width=self.width)
        for name in ("minibatches", "width"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), 1, 4096)

    def get_kind(self) -> str:
        return self.kind if self.policy == "mlp" else CUSTOM_POLICY_KIND

    def get_run_name(self) -> str:
        return f"{self.get_kind()}-{self.env.removeprefix('eua_gym:')}"

    def resolve_defaults(self, device: torch.device) -> Self:
        on_gpu = select_env_device(device, self.device_step) is not None
        is_online = self.make_simulator().problem_type is not Instance
        if not is_online and self.discount != PolicyTraining.discount:
            raise ValueError(f"discount has no effect in {self.env}, which is static")
        defaults = {"batch_size": 64 if on_gpu else 8, "samples": 128 if on_gpu else 8}
        if is_online:  # Episodes are 4 to 26 times as long.
            defaults = {"batch_size": 32 if on_gpu else 8, "samples": 16 if on_gpu else 8}
        config = self.fill_unset(defaults | {"minibatches": 8 if on_gpu or is_online else 2})
        return ReinforceConfig.resolve_defaults(config, device)

    def get_hyperparameters(self) -> dict[str, Any]:
        """Add what loading requires: the observation's options and spaces, and the objective."""
        simulator, options = self.make_simulator(), self.get_env_options()
        recorded = {name: options[name] for name in OBSERVATION_OPTIONS & options.keys()}
        recorded |= {"observation": simulator.observation, "cloud": simulator.cloud}
        shapes = {key: list(space.shape) for key, space in simulator.observation_space.items()}
        values = super().get_hyperparameters() | {"observation": recorded, "shapes": shapes}
        values["objective_type"] = "default" if self.objective is None else "function"
        if isinstance(self.objective, LinearObjective | UtilizationObjective):
            values["objective_type"] = type(self.objective).__name__
        # Resuming checks a module by its state_dict, so that its code may be edited.
        return values | {"policy": self.get_kind()}

    def build_learner(self, device: torch.device) -> ModuleLearner:
        simulator = self.make_simulator()
        model = _build_policy(self.policy, self.width, simulator.observation_space)
        learner_type = ModuleLearner if simulator.problem_type is Instance else OnlineLearner
        return learner_type(self, model, simulator, device)


def _build_policy(policy: Any, width: int | None, observation_space: spaces.Dict) -> nn.Module:
    if policy != "mlp":
        return build_module(policy, observation_space)
    if "candidates" not in observation_space.spaces:
        raise ValueError('mlp requires observation="candidates"')
    return MLPPolicy(observation_space, width or DEFAULT_WIDTH)


def _restore_objective_options(config: dict[str, Any]) -> dict[str, Any]:
    objective, name = config["objective"], config["objective_type"]
    if name == "default":
        weight = config["utilization_weight"]
        return {} if weight is None else {"utilization_weight": weight}
    if name == "function":
        return {"objective": ZERO_OBJECTIVE}
    objective_type = LinearObjective if name == "LinearObjective" else UtilizationObjective
    # With functions as coefficients it is only a digest, and ModuleAgent asks for the object.
    return {"objective": objective_type(**objective) if isinstance(objective, dict) else objective}


def _load_agent(
    checkpoint: Checkpoint, *, policy: Any = None, objective: Any = None, device: str = "cpu"
) -> ModuleAgent:
    config = checkpoint.config
    if checkpoint.kind == CUSTOM_POLICY_KIND and policy is None:
        raise ValueError(
            "this checkpoint holds only the weights of your own network: pass its class, as in "
            "agents.load(run, policy=MyPolicy) or RUN,policy=my_module:MyPolicy"
        )
    fields: dict[str, spaces.Space] = {
        key: spaces.Box(-np.inf, np.inf, shape) for key, shape in config["shapes"].items()
    }
    fields["action_mask"] = spaces.MultiBinary(config["shapes"]["action_mask"][0])
    with fork_rng():
        module = _build_policy(policy or "mlp", config["width"], spaces.Dict(fields))
    checkpoint.load_weights(module, "policy")
    options = _restore_objective_options(config)
    if objective is not None and options.get("objective") is not ZERO_OBJECTIVE:
        options = {"objective": objective if hasattr(objective, "get_terms") else ZERO_OBJECTIVE}
    agent = ModuleAgent(module, config["observation"] | options, device)
    agent.input_shapes = config["shapes"]
    if isinstance(module, MLPPolicy):  # It scores any number of candidates.
        agent.input_shapes = {"context": config["shapes"]["context"]}
    return agent


def build_agent(checkpoint: Checkpoint) -> Callable[..., ModuleAgent]:
    return partial(_load_agent, checkpoint)


PRESETS = {"quick": PolicyTraining()}
