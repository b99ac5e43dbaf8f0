"""The settings that all EUA trainers share."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self, get_args

import torch

from agents.envs import make_simulator
from agents.reinforce.baselines import BaselineName
from agents.training.config import Hidden, RunConfig
from edgegym.fingerprints import compute_fingerprint
from edgegym.validation import check_choice, check_count, check_number, check_positive
from eua_gym.core.objectives import CompiledObjective, resolve_objective

PROBLEM_FIELDS = ("n_users", "server_fraction", "capacity_mean", "servers", "generator")
MAX_VALIDATION_INSTANCES, MIN_VALIDATION_INSTANCES, VALIDATION_USERS = 128, 8, 64_000


@dataclass(frozen=True, kw_only=True)
class ReinforceConfig(RunConfig):
    """The settings of a REINFORCE run on an EUA env."""

    automatic_fields: ClassVar[tuple[str, ...]] = (
        "utilization_weight",
        "baseline",
        "validation_instances",
    )

    env: str = "EUA-v0"
    """A registered env id."""
    n_users: int | None = None
    """The env's option."""
    server_fraction: float | None = None
    """The env's option."""
    capacity_mean: float | None = None
    """The env's option."""
    servers: str | None = None
    """A file of your own servers."""
    generator: Hidden = None
    """A function from a NumPy Generator to an instance."""
    objective: Hidden = None
    """A LinearObjective, or any function (instance, allocation) -> float."""
    utilization_weight: float | None = None
    """The weight in the paper's R. The default is 0.5."""
    batch_size: int = 8
    """New instances per step, over all processes."""
    samples: int = 16
    """Episodes per instance."""
    baseline: BaselineName | None = None
    """scst: the greedy episode. ema: a moving average. shared: the instance's other samples.
    local: the same, counting only the servers near each decision. The default is local, or shared
    for an objective that is a plain function."""
    ema_decay: float = 0.9
    """The decay of the ema baseline."""
    standardize: bool = False
    """Scale each instance's advantages to the same size. It helps if instances differ widely."""
    optimizer: Literal["soap", "adam"] = "soap"
    """SOAP is Adam in the eigenbasis of each weight's gradient statistics."""
    entropy: float = 0.0
    """The entropy bonus per nat, in units of 1 / n_users of reward. It falls linearly to 0."""
    epoch_steps: int | None = None
    """Multiply the learning rate by epoch_decay this often, instead of lowering it linearly."""
    epoch_decay: float = 0.98
    """See epoch_steps."""
    warmup_steps: int = 0
    """Steps over which the learning rate rises."""
    mixed_precision: bool = False
    """Run the network in bfloat16 where the hardware supports it. It helps wide networks."""
    validation_instances: int | None = None
    """The default is 128, or fewer if they would have more than 64,000 users in all."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("baseline", self.baseline, (None, *get_args(BaselineName)))
        check_choice("optimizer", self.optimizer, ("soap", "adam"))
        for name in ("batch_size", "samples", "validation_instances", "epoch_steps"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if self.samples == 1 and self.baseline not in ("scst", "ema"):
            raise ValueError("samples must be at least 2 with the shared and local baselines")
        check_count("warmup_steps", self.warmup_steps, 0)
        check_number("ema_decay", self.ema_decay, 0, 1)
        check_number("entropy", self.entropy)
        check_positive("epoch_decay", self.epoch_decay, 1)
        if self.baseline == "local" and not self.has_compiled_objective():
            raise ValueError('baseline="local" requires a LinearObjective or the paper\'s R')

    def has_compiled_objective(self) -> bool:
        objective = resolve_objective(self.objective, self.utilization_weight)
        return isinstance(objective, CompiledObjective)

    def get_env_options(self) -> dict[str, Any]:
        names = (*PROBLEM_FIELDS, "objective", "utilization_weight")
        options = {name: getattr(self, name) for name in names}
        return {k: v for k, v in options.items() if v is not None} | self.env_options

    def make_simulator(self) -> Any:
        return make_simulator(self.env, **{"observation": "candidates"} | self.get_env_options())

    def resolve_defaults(self, device: torch.device) -> Self:
        baseline = self.baseline or ("local" if self.has_compiled_objective() else "shared")
        count = self.validation_instances
        if count is None:
            count = VALIDATION_USERS // self.make_simulator().scenario.sample(0).n_users
            count = min(max(count, MIN_VALIDATION_INSTANCES), MAX_VALIDATION_INSTANCES)
        return replace(self, baseline=baseline, validation_instances=count)

    def get_hyperparameters(self) -> dict[str, Any]:
        digest = None if self.servers is None else compute_fingerprint(self.servers)
        values = super().get_hyperparameters() | {"servers_content": digest}
        if not isinstance(values["servers"], str | None):  # An array is known by its digest.
            values["servers"] = digest
        return values

    def compute_learning_rate(self, step: int) -> float:
        rate = self.learning_rate * min(1, (step + 1) / (self.warmup_steps + 1))
        if self.epoch_steps is None:
            return rate * (1 - step / self.steps)
        return rate * self.epoch_decay ** (step // self.epoch_steps)

    def compute_entropy_weight(self, step: int) -> float:
        return self.entropy * (1 - step / self.steps)
