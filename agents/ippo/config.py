"""IPPO's training settings."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import torch

from agents.ippo.agent import IPPOAgent
from agents.ippo.inputs import FEATURE_VERSION
from agents.ippo.learner import IPPOLearner
from agents.ippo.model import ActorCritic, ActorCriticConfig, CustomActorCritic
from agents.training.checkpoints import Checkpoint
from agents.training.config import Hidden, RunConfig
from agents.training.devices import fork_rng, select_env_device
from edgegym.validation import check_count, check_number, check_positive
from station_gym import Config, StationVectorEnv

ENV_FIELDS = ("reward", "n_clients", "n_stations", "max_cycles", "congestion")


@dataclass(frozen=True, kw_only=True)
class IPPOTraining(RunConfig):
    """Train IPPO on station assignment."""

    kind = "ippo"
    automatic_fields = ("feature_version", "num_envs", "rounds", "max_cycles")
    memory_flag = "--num-envs"

    model: ActorCriticConfig = field(default_factory=ActorCriticConfig)
    policy: Hidden = None
    """Your own actor: a function from the observation space to a torch module."""
    feature_version: Hidden = None
    """The version of the network's inputs. A resumed run keeps its own."""
    scenario: str = "mobile"
    """One scenario, or several joined by +, which alternate. mobile:400 has 400 clients."""
    reward: str = "congestion"
    """The env's option."""
    n_clients: int | None = None
    """The env's option. The default is 100."""
    n_stations: int | None = None
    """The env's option. The default is 10."""
    max_cycles: int | None = None
    """The env's option."""
    congestion: float = 4.0
    """The env's option."""
    peak_penalty: float = 0.0
    """An additional training cost of an upload, per channel beyond the lower bound plus one."""
    num_envs: int | None = None
    """Envs per scenario, over all processes. The default is 8, or up to 1,024 on a GPU."""
    rounds: int | None = None
    """Rounds collected per step. The default is 128, or 32 with envs on a GPU."""
    epochs: int = 1
    """Passes over each step's samples."""
    minibatches: int = 16
    """Updates per pass."""
    steps: int = 600
    validate_every: int = 50
    learning_rate: float = 2e-3
    """It falls linearly to 0, as does the entropy bonus."""
    discount: float = 0.99
    """The discount per round."""
    gae_lambda: float = 0.9
    """The λ of generalized advantage estimation."""
    clip: float = 0.2
    """PPO's clip range."""
    entropy: float = 0.003
    """The weight of the entropy bonus."""
    value_weight: float = 0.5
    """The weight of the value loss."""
    mixed_precision: bool = True
    """Run the networks in bfloat16 where the hardware supports it."""
    validation_episodes: int = 8
    """Episodes per scenario in each validation."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("num_envs", "rounds", "epochs", "minibatches", "validation_episodes"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        for name in ("discount", "gae_lambda", "entropy"):
            check_number(name, getattr(self, name), 0, 1)
        check_number("peak_penalty", self.peak_penalty)
        check_positive("clip", self.clip, 1)
        check_positive("value_weight", self.value_weight)

    def get_run_name(self) -> str:
        return f"ippo-{self.scenario.replace(':', '')}-{self.reward}"

    def list_env_options(self) -> list[dict[str, Any]]:
        """Return the options of each scenario's env."""
        if unknown := self.env_options.keys() - Config.__dataclass_fields__.keys():
            raise ValueError(f"{unknown.pop()} is not an option of the station env in training")
        shared = {name: getattr(self, name) for name in ENV_FIELDS} | self.env_options
        options = []
        for scenario, _, count in (part.partition(":") for part in self.scenario.split("+")):
            if count and not (count.isdigit() and self.model.shared):
                raise ValueError(f"{scenario}:{count} requires a client count and a shared policy")
            options.append(
                shared | {"scenario": scenario} | ({"n_clients": int(count)} if count else {})
            )
        return options

    def make_envs(self, num_envs: int, device: torch.device | None) -> list[StationVectorEnv]:
        return [StationVectorEnv(num_envs, device=device, **one) for one in self.list_env_options()]

    def resolve_defaults(self, device: torch.device) -> Self:
        defaults = {"feature_version": FEATURE_VERSION, "num_envs": 8, "rounds": 128}
        if select_env_device(device, self.device_step) is not None:
            configs = [Config(**options) for options in self.list_env_options()]
            pair_count = max(config.n_clients * max(config.n_stations, 10) for config in configs)
            record_count = max(c.get_max_rounds() + c.get_max_client_count() for c in configs)
            count = min(1024 * 1000 // pair_count, 1024 * 2000 // record_count, 1024)
            defaults |= {"num_envs": max(count // 8 * 8, 8), "rounds": 32}
        return self.fill_unset(defaults)

    def get_hyperparameters(self) -> dict[str, Any]:
        config = Config(**self.list_env_options()[0])
        sizes = {"n_clients": self.n_clients or config.n_clients, "n_stations": config.n_stations}
        if self.model.shared and self.n_clients is None and "clients" not in self.env_options:
            sizes["n_clients"] = Config().n_clients
        return super().get_hyperparameters() | sizes | {"policy": self.policy and "custom"}

    def build_learner(self, device: torch.device) -> IPPOLearner:
        return IPPOLearner(self, _build_model(self.get_hyperparameters(), self.policy), device)


def _build_model(config: dict[str, Any], policy: Any) -> ActorCritic:
    model_config, version = ActorCriticConfig(**config["model"]), config["feature_version"]
    if policy is None:
        return ActorCritic(model_config, config["n_clients"], version)
    return CustomActorCritic(model_config, version, policy, config["n_stations"])


def _load_agent(
    checkpoint: Checkpoint, *, policy: Any = None, seed: int = 0, device: str = "cpu"
) -> IPPOAgent:
    if checkpoint.config["policy"] and policy is None:
        raise ValueError(
            "this checkpoint holds only the weights of your own actor: pass its class, as in "
            "agents.load(run, policy=MyActor) or RUN,policy=my_module:MyActor"
        )
    with fork_rng():
        model = _build_model(checkpoint.config, policy)
    checkpoint.load_weights(model, "policy")
    return IPPOAgent(model, seed=seed, device=device)


def build_agent(checkpoint: Checkpoint) -> Callable[..., IPPOAgent]:
    return partial(_load_agent, checkpoint)


PRESETS = {"quick": IPPOTraining()}
