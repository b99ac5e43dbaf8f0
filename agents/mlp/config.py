"""The settings that train mlp or a user's module, and the loading of their checkpoints."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces

from agents.mlp.loading import build_agent, build_policy
from agents.mlp.model import INPUT_WEIGHT, MLPPolicy
from agents.registry import CUSTOM_POLICY_KIND
from agents.reinforce.config import ReinforceConfig
from agents.reinforce.module_learner import ModuleLearner, ModuleLearnerConfig
from agents.seeds import Stream, make_rng
from agents.training.checkpoints import Checkpoint
from agents.training.config import Hidden, serialize_value
from agents.training.devices import select_env_device
from edgegym.validation import check_count, reject_options
from eua_gym.core.objectives import CompiledObjective
from eua_gym.observation import ObservationConfig
from eua_gym.simulator import Simulator

__all__ = ["PRESETS", "PolicyTraining", "build_agent"]
SCALER_PROBLEM_COUNT = 16


@dataclass(frozen=True, kw_only=True)
class PolicyTraining(ModuleLearnerConfig):
    """Train mlp, or your own module, on any EUA env."""

    kind = "mlp"
    automatic_fields = (
        *ReinforceConfig.automatic_fields,
        "batch_size",
        "samples",
        "minibatches",
        "candidate_columns",
        "hides_server_costs",
    )

    policy: Hidden = "mlp"
    """The string mlp, or a function from the observation space to a torch module."""
    hides_server_costs: Hidden = None
    """True in a run of version 0.2.0 whose objective was a function, and which saw no costs."""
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
    entropy: float = 0.02
    """The entropy bonus per nat, relative to the advantages' size. It falls linearly to 0."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.policy != "mlp":
            reject_options("with your own policy", width=self.width)
        if self.width is not None:
            check_count("width", self.width, 1, 4096)

    def get_kind(self) -> str:
        return self.kind if self.policy == "mlp" else CUSTOM_POLICY_KIND

    def get_run_name(self) -> str:
        return f"{self.get_kind()}-{self.env.removeprefix('eua_gym:')}"

    def make_simulator(self) -> Simulator:
        simulator = super().make_simulator()
        if self.hides_server_costs:
            return simulator.adapt_to_policy(ObservationConfig(observe_server_costs=False))
        return simulator

    def resolve_defaults(self, device: torch.device) -> Self:
        on_gpu = select_env_device(device, self.device_step) is not None
        simulator = self.make_simulator()
        if simulator.has_time:  # Episodes are 4 to 26 times as long as static ones.
            defaults = {"batch_size": 32, "samples": 16} if on_gpu else {}
            defaults = {"batch_size": 8, "samples": 8, "minibatches": 8} | defaults
        elif option := self.find_discount_option():
            raise ValueError(f"{option} has no effect in {self.env}, which is static")
        elif on_gpu:
            defaults = {"batch_size": 64, "samples": 128, "minibatches": 8}
        else:
            defaults = {"batch_size": 8, "samples": 8, "minibatches": 2}
        if simulator.observation_config.has_candidates:
            defaults["candidate_columns"] = simulator.candidate_sizes[0]
        config = ReinforceConfig.resolve_defaults(self.fill_unset(defaults), device)
        if config.baseline != "local":
            reject_options('without baseline="local"', discount_durations=self.discount_durations)
        return config

    def _get_input_space(self, simulator: Simulator) -> spaces.Dict:
        """Return the simulator's observation space, with candidate_columns columns."""
        space = simulator.observation_space
        count = self.candidate_columns
        candidates = space.spaces.get("candidates")
        if not isinstance(candidates, spaces.Box):
            reject_options('with observation="servers"', candidate_columns=count)
            return space
        if count is not None and count > candidates.shape[1]:
            raise ValueError(
                f"candidate_columns is {count}, as set or in the checkpoint, but a candidate of "
                f"{self.env} has {candidates.shape[1]} columns"
            )
        box = spaces.Box(candidates.low[:, :count], candidates.high[:, :count])
        return spaces.Dict(space.spaces | {"candidates": box})

    def get_hyperparameters(self) -> dict[str, Any]:
        """Add what loading requires: the observation's options and spaces, and the objective."""
        simulator = self.make_simulator()
        config = simulator.observation_config
        # The default of cloud depends on the objective, so it is recorded too.
        options = replace(
            simulator.observation_options, observation=config.observation, cloud=config.cloud
        )
        objective = simulator.objective
        values = super().get_hyperparameters()
        values["observation"] = serialize_value(options.get_set_options())
        values["shapes"] = {
            key: list(space.shape or ()) for key, space in self._get_input_space(simulator).items()
        }
        values["observes_objective"] = config.observe_objective
        values["objective_class"] = None
        if isinstance(objective, CompiledObjective):
            values["objective_class"] = type(objective).__name__
            values["objective_fields"] = serialize_value(objective)
        # Resuming checks a module by its state_dict, so that its code may be edited.
        values["policy"] = self.get_kind()
        return values

    def build_learner(self, device: torch.device) -> ModuleLearner:
        simulator = self.make_simulator()
        model = build_policy(self.policy, self.width, self._get_input_space(simulator))
        if isinstance(model, MLPPolicy) and model.scalers:
            rngs = [make_rng(Stream.PROBE, 1, index) for index in range(SCALER_PROBLEM_COUNT)]
            problems = list(map(simulator.sample_problem, rngs))
            for key, scaler in model.scalers.items():
                scaler.fit_sample(np.concatenate([getattr(problem, key) for problem in problems]))  # type: ignore[operator]
        return ModuleLearner(self, model, simulator, device)

    def load_initial_weights(self, initial: Checkpoint, model: torch.nn.Module) -> None:
        column_count = initial.config.get("candidate_columns")
        if isinstance(model, MLPPolicy) and INPUT_WEIGHT in initial.weights and column_count:
            initial = replace(initial, weights=model.pad_weights(initial.weights, column_count))
        super().load_initial_weights(initial, model)


PRESETS = {"quick": PolicyTraining()}
