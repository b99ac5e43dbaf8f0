"""The settings that all EUA trainers share."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self, get_args

import torch

from agents.envs import make_env
from agents.probes import probe_functions, probe_slot_functions
from agents.reinforce.baselines import BaselineName
from agents.seeds import Stream, make_rng
from agents.training.config import CODE_MARKER, Hidden, RunConfig, contains_code
from edgegym.fingerprints import compute_fingerprint, compute_rounded_fingerprint
from edgegym.pools import check_pool_size
from edgegym.validation import check_choice, check_count, check_number, check_positive
from eua_gym.env import SimulatorEnv, list_step_overrides
from eua_gym.observation import ObservationConfig
from eua_gym.online.objective import OverriddenCostError
from eua_gym.protocols import Problem
from eua_gym.simulator import Simulator

VALIDATION_USERS = 64_000
MIN_VALIDATION_INSTANCES = 8
MAX_VALIDATION_INSTANCES = 128
# Resuming compares a user's functions on problems with about this many users in all.
PROBE_USERS = 16_000
MAX_PROBE_PROBLEMS = 64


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
    problem_pool: int | None = None
    """Sample this many instances once, and pick each step's from them. It saves the host's time."""
    samples: int = 16
    """Episodes per instance."""
    baseline: BaselineName | None = None
    """scst: the greedy episode. ema: a moving average. shared: the instance's other samples.
    local: the same, counting only the servers near each decision. The default is local, or shared
    for an objective that is a plain function and returns no array per server."""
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
        check_pool_size(self.problem_pool)
        if self.samples == 1 and self.baseline not in ("scst", "ema"):
            raise ValueError("samples must be at least 2 with the shared and local baselines")
        check_count("warmup_steps", self.warmup_steps, 0)
        check_number("ema_decay", self.ema_decay, 0, 1)
        check_number("entropy", self.entropy)
        check_positive("epoch_decay", self.epoch_decay, 1)

    def get_env_options(self) -> dict[str, Any]:
        options = {
            "n_users": self.n_users,
            "server_fraction": self.server_fraction,
            "capacity_mean": self.capacity_mean,
            "servers": self.servers,
            "generator": self.generator,
            "objective": self.objective,
            "utilization_weight": self.utilization_weight,
        }
        set_options = {name: value for name, value in options.items() if value is not None}
        return set_options | self.env_options

    def make_simulator(self) -> Simulator:
        """Return the env's simulator, with the candidate observation unless an option sets one."""
        options = self.get_env_options()
        if options.keys() & {"max_candidates", "observe_users"}:  # make validates these against it.
            options.setdefault("observation", "candidates")
        try:
            env = make_env(self.env, **options)
        except OverriddenCostError:
            if not self.resume:
                raise
            # Version 0.2.0 stored runs with this option, and resuming requires the same ones.
            del options["server_cost"]
            env = make_env(self.env, **options)
        if overrides := list_step_overrides(env):
            raise ValueError(
                f"{self.env} has {' and '.join(overrides)}, which this trainer would bypass, as it "
                "steps the compiled simulator. Pass your reward as objective= (for an online env, "
                "as its costs), or train on the env with a library such as Stable-Baselines3."
            )
        assert isinstance(env.unwrapped, SimulatorEnv)
        observation = options.get("observation", "candidates")
        return env.unwrapped.simulator.adapt_to_policy(ObservationConfig(observation=observation))

    def resolve_defaults(self, device: torch.device) -> Self:
        simulator = self.make_simulator()
        baseline = self.baseline
        if baseline in (None, "local"):
            obstacle = simulator.find_local_credit_obstacle()
            if obstacle and baseline == "local":
                raise ValueError(f'baseline="local" requires {obstacle}')
            baseline = "shared" if obstacle else "local"
        if self.problem_pool is not None:
            simulator.check_pool_row_count(self.problem_pool, simulator.scenario.sample(0))
        count = self.validation_instances
        if count is None:
            count = VALIDATION_USERS // len(simulator.scenario.sample(0).users)
            count = min(max(count, MIN_VALIDATION_INSTANCES), MAX_VALIDATION_INSTANCES)
        return replace(self, baseline=baseline, validation_instances=count)

    def get_hyperparameters(self) -> dict[str, Any]:
        digest = None if self.servers is None else compute_fingerprint(self.servers)
        values = super().get_hyperparameters()
        # Format 2 has a digest of a data frame's bytecode as servers_content. It is not compared.
        digest_key = "servers_values" if values["servers"] == CODE_MARKER else "servers_content"
        values[digest_key] = digest
        if not isinstance(values["servers"], str | None):  # An array is known by its digest.
            values["servers"] = digest
        # Another id than the default may have been registered with functions of its own.
        if contains_code(values) or self.env != type(self).env:
            values |= self._probe_env()
        return values

    def _probe_env(self) -> dict[str, str]:
        """Return digests of the env's problems for fixed seeds, and of its objective on them."""
        simulator = self.make_simulator()
        problems: list[Problem] = []
        user_count = 0
        while len(problems) < MAX_PROBE_PROBLEMS and user_count < PROBE_USERS:
            problems.append(simulator.scenario.sample(make_rng(Stream.PROBE, 0, len(problems))))
            user_count += len(problems[-1].users)
        objective = simulator.objective
        if slot_functions := simulator.list_slot_functions():
            objective = probe_slot_functions(slot_functions, problems)  # type: ignore[arg-type]
        return {
            "generator_samples": compute_rounded_fingerprint(problems),
            "objective_values": compute_fingerprint(
                probe_functions([objective], problems) if callable(objective) else objective
            ),
        }

    def compute_learning_rate(self, step: int) -> float:
        rate = self.learning_rate * min(1, (step + 1) / (self.warmup_steps + 1))
        if self.epoch_steps is None:
            return rate * (1 - step / self.steps)
        return rate * self.epoch_decay ** (step // self.epoch_steps)

    def compute_entropy_weight(self, step: int) -> float:
        return self.entropy * (1 - step / self.steps)
