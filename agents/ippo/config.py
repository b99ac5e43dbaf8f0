"""IPPO's training settings."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self

import torch

from agents.ippo.agent import IPPOAgent
from agents.ippo.inputs import FEATURE_VERSION
from agents.ippo.learner import IPPOLearner
from agents.ippo.model import ActorCritic, ActorCriticConfig, ActorFactory, CustomActorCritic
from agents.ippo.ppo_config import PPOConfig
from agents.seeds import Stream, derive_episode_seed
from agents.training.checkpoints import Checkpoint
from agents.training.config import Hidden
from agents.training.devices import fork_rng, select_env_device
from station_gym import Config, StationVectorEnv
from station_gym.config import DEFAULT_CLIENTS, DEFAULT_STATIONS

ENV_FIELDS = ("reward", "n_clients", "n_stations", "max_cycles", "congestion")

# The default num_envs on a GPU is the largest multiple of 8 within these limits.
MAX_DEVICE_ENVS = 1024
MAX_DEVICE_PAIRS = 1000 * MAX_DEVICE_ENVS  # clients × stations
MAX_DEVICE_RECORDS = 2000 * MAX_DEVICE_ENVS  # rounds plus clients


@dataclass(frozen=True, kw_only=True)
class IPPOTraining(PPOConfig):
    """Train IPPO on station assignment."""

    kind = "ippo"
    automatic_fields = ("feature_version", "num_envs", "rounds", "max_cycles")
    memory_flag = "--num-envs"

    model: ActorCriticConfig = field(default_factory=ActorCriticConfig)
    """The settings of the network."""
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

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.policy is not None and self.station_bias_penalty:
            raise ValueError("station_bias_penalty applies only to the built-in actor: drop it")

    def get_run_name(self) -> str:
        return f"ippo-{self.scenario.replace(':', '')}-{self.reward}"

    def list_env_options(self) -> list[dict[str, Any]]:
        """Return the options of each scenario's env."""
        if unknown := self.env_options.keys() - Config.__dataclass_fields__.keys():
            raise ValueError(f"{unknown.pop()} is not an option of the station env in training")
        common = {name: getattr(self, name) for name in ENV_FIELDS} | self.env_options
        return [common | self._parse_scenario(text) for text in self.scenario.split("+")]

    def _parse_scenario(self, text: str) -> dict[str, Any]:
        """Return the env options that "mobile" or "mobile:400" stands for."""
        scenario, _, client_count = text.partition(":")
        if not client_count:
            return {"scenario": scenario}
        if not (client_count.isdigit() and self.model.shared):
            raise ValueError(f"{text} requires a client count and a shared policy")
        return {"scenario": scenario, "n_clients": int(client_count)}

    def make_envs(
        self, num_envs: int, device: torch.device | None, problem_pool: int | None = None
    ) -> list[StationVectorEnv]:
        envs = []
        for index, options in enumerate(self.list_env_options()):
            if problem_pool is not None:
                options["problem_pool"] = problem_pool
                options["pool_seed"] = derive_episode_seed(Stream.TRAINING, self.seed, index)
            envs.append(StationVectorEnv(num_envs, device=device, **options))
        return envs

    def resolve_defaults(self, device: torch.device) -> Self:
        defaults = {"feature_version": FEATURE_VERSION, "num_envs": 8, "rounds": 128}
        if select_env_device(device, self.device_step) is not None:
            defaults |= {"num_envs": self._compute_device_env_count(), "rounds": 32}
        return self.fill_unset(defaults)

    def _compute_device_env_count(self) -> int:
        env_count = MAX_DEVICE_ENVS
        for options in self.list_env_options():
            config = Config(**options)
            pair_count = config.n_clients * max(config.n_stations, DEFAULT_STATIONS)
            env_count = min(
                env_count,
                MAX_DEVICE_PAIRS // pair_count,
                MAX_DEVICE_RECORDS // config.get_max_record_count(),
            )
        return max(env_count // 8 * 8, 8)

    def get_hyperparameters(self) -> dict[str, Any]:
        env_config = Config(**self.list_env_options()[0])
        if self.n_clients is not None:
            n_clients = self.n_clients
        elif self.model.shared and "clients" not in self.env_options:
            n_clients = DEFAULT_CLIENTS  # A count after a scenario's name applies to it alone.
        else:
            n_clients = env_config.n_clients
        return super().get_hyperparameters() | {
            "n_clients": n_clients,
            "n_stations": env_config.n_stations,
            "policy": None if self.policy is None else "custom",
        }

    def build_learner(self, device: torch.device) -> IPPOLearner:
        return IPPOLearner(self, _build_model(self.get_hyperparameters(), self.policy), device)


def _build_model(hyperparameters: dict[str, Any], policy: ActorFactory | None) -> ActorCritic:
    config = ActorCriticConfig(**hyperparameters["model"])
    feature_version = hyperparameters["feature_version"]
    if policy is None:
        return ActorCritic(config, hyperparameters["n_clients"], feature_version)
    return CustomActorCritic(config, feature_version, policy, hyperparameters["n_stations"])


def _load_agent(
    checkpoint: Checkpoint,
    *,
    policy: ActorFactory | None = None,
    seed: int = 0,
    device: str = "cpu",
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
