"""Makes an agent of a function or a Stable-Baselines3 model that maps observations to actions."""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import Space
from numpy.typing import ArrayLike

from agents.players.base import reset_agent
from agents.players.policy import Policy
from edgegym.text import format_count
from eua_gym.feature_observation import FEATURE_KEYS
from eua_gym.observation import ObservationConfig, drop_appended_columns
from eua_gym.simulator import Observation

if TYPE_CHECKING:
    from stable_baselines3.common.type_aliases import PolicyPredictor
    from stable_baselines3.common.vec_env import VecNormalize


def _replace_action_mask(observation: Observation, action_mask: np.ndarray) -> Observation:
    """Return a copy with action_mask, or the observation itself if it has no such key."""
    if not isinstance(observation, Mapping) or "action_mask" not in observation:
        return observation
    dtype = np.asarray(observation["action_mask"]).dtype
    return {**observation, "action_mask": action_mask.astype(dtype)}


def _get_spaces(owner: object) -> Mapping[str, Space]:
    """Return the subspaces of owner's observation_space, if it has a Dict."""
    return getattr(getattr(owner, "observation_space", None), "spaces", {})


def _select_features(
    observation: Mapping[str, np.ndarray], spaces: Mapping[str, Space]
) -> dict[str, np.ndarray]:
    """Return observation without the features that spaces lacks. Raise unless it has the others."""
    selected = dict(observation)
    for key in FEATURE_KEYS:
        if key not in spaces:
            selected.pop(key, None)
            continue
        *_, expected_count = spaces[key].shape or ()
        count = observation[key].shape[-1] if key in observation else 0
        if count != expected_count:
            raise ValueError(
                f"the model was trained with {format_count(expected_count, 'column')} of {key}, "
                f"and the env's problems have {count}; give each Instance or Trace the same {key}"
            )
    return selected


def _prepare_inputs(
    observation: Observation, policy: object, normalizer: VecNormalize | None
) -> Observation:
    """Return the features and columns of observation that the policy was trained on, normalized."""
    spaces = _get_spaces(policy) or _get_spaces(normalizer)
    if spaces and isinstance(observation, Mapping):
        observation = _select_features(observation, spaces)
    if "candidates" in spaces and isinstance(observation, Mapping):
        shape = spaces["candidates"].shape
        observation = drop_appended_columns(observation, shape[-1] if shape else None)
    return observation if normalizer is None else normalizer.normalize_obs(observation)  # type: ignore[return-value]


class FunctionPolicy(Policy):
    """A function from an observation to an action. It may keep state, so it is not batched."""

    def __init__(
        self,
        policy: Callable[[Any], ArrayLike],
        normalizer: VecNormalize | None,
        observation_config: ObservationConfig,
    ) -> None:
        self.policy = policy
        self.normalizer = normalizer
        self.observation_config = observation_config

    def reset(self) -> None:
        reset_agent(self.policy)

    def act(self, observation: Observation, action_mask: np.ndarray | None = None) -> ArrayLike:
        if action_mask is not None:
            observation = _replace_action_mask(observation, action_mask)
        return self.policy(_prepare_inputs(observation, self.policy, self.normalizer))


class PredictorPolicy(Policy):
    """An object with Stable-Baselines3's predict. A recurrent model gets its state back."""

    def __init__(
        self,
        policy: PolicyPredictor,
        normalizer: VecNormalize | None,
        observation_config: ObservationConfig,
    ) -> None:
        self.policy = policy
        self.normalizer = normalizer
        self.observation_config = observation_config
        self.is_batched = hasattr(policy, "observation_space") and not hasattr(policy, "reset")
        self._parameter_names = tuple(inspect.signature(policy.predict).parameters)
        self._recurrent_state: tuple[np.ndarray, ...] | None = None
        self._is_first_step = True

    def reset(self) -> None:
        reset_agent(self.policy)
        self._recurrent_state = None
        self._is_first_step = True

    def act(self, observation: Observation, action_mask: np.ndarray | None = None) -> ArrayLike:
        mask = observation["action_mask"] > 0 if action_mask is None else action_mask
        inputs = _prepare_inputs(observation, self.policy, self.normalizer)
        offered = {
            "action_masks": mask,
            "state": self._recurrent_state,
            "episode_start": np.full(mask.shape[:-1] or 1, self._is_first_step),
        }
        accepted: dict[str, Any] = {
            name: value for name, value in offered.items() if name in self._parameter_names
        }
        actions, self._recurrent_state = self.policy.predict(inputs, deterministic=True, **accepted)
        self._is_first_step = False
        return actions


def _infer_observation_config(policy: object) -> ObservationConfig:
    """Return the options that a model's observation space shows."""
    spaces = _get_spaces(policy)
    if "candidates" in spaces:
        count, *_ = spaces["candidates"].shape or ()
        return ObservationConfig(observation="candidates", max_candidates=count)
    if "servers" in spaces:
        return ObservationConfig(
            observation="servers",
            observe_users="users" in spaces or None,
            observe_duration="duration" in spaces or None,
        )
    return ObservationConfig()


def as_agent(
    policy: object, *, normalizer: VecNormalize | None = None, **env_options: Any
) -> Policy:
    """Return an agent that plays a policy through the env.

    Args:
        policy: A function from an observation to an action; a Stable-Baselines3 model; or a torch
            module from a batch of candidate observations to logits. If it has reset(), that is
            called before each episode.
        normalizer: The model's VecNormalize. The default is the one that the model holds.
        env_options: The options of its training that define the observation: observation,
            max_candidates, cloud, mask, order, observe_users and observe_duration. A model's
            observation space sets the defaults.
    """
    names = [field.name for field in fields(ObservationConfig)]
    if unknown := sorted(env_options.keys() - names):
        raise ValueError(
            f"{unknown[0]} does not define the observation: pass it to evaluate or gymnasium.make. "
            f"A policy's options are {', '.join(names)}"
        )
    if isinstance(policy, type):
        raise ValueError(f"policy must be an instance, got the class {policy.__name__}")
    config = ObservationConfig(**env_options)
    if hasattr(policy, "predict"):
        if normalizer is None and hasattr(policy, "get_vec_normalize_env"):
            normalizer = policy.get_vec_normalize_env()
        config = config.fill_unset(_infer_observation_config(policy))
        return PredictorPolicy(policy, normalizer, config)  # type: ignore[arg-type]
    if hasattr(policy, "forward"):
        from agents.reinforce.module_agent import ModuleAgent

        if normalizer is not None:
            raise ValueError("normalizer cannot be used with a torch module")
        config = config.fill_unset(ObservationConfig(observation="candidates"))
        return ModuleAgent(policy, config)  # type: ignore[arg-type]
    if not callable(policy):
        raise ValueError(f"{policy!r} has no allocate() or predict(), and is not a function")
    return FunctionPolicy(policy, normalizer, config.fill_unset(_infer_observation_config(policy)))


def load_sb3_agent(source: str, *, cloud: str | None = None, mask: str | None = None) -> Policy:
    """Load "sb3:ALGORITHM:path" with the env options of its training. This unpickles the file."""
    algorithm, _, path = source.removeprefix("sb3:").partition(":")
    for package in ("stable_baselines3", "sb3_contrib"):
        module = pkgutil.resolve_name(package)
        if algorithm in module.__all__ and path:
            model = getattr(module, algorithm).load(path, device="cpu")
            return as_agent(model, cloud=cloud, mask=mask)
    raise ValueError(
        f"expected sb3:ALGORITHM:path, such as sb3:MaskablePPO:model.zip, got {source!r}"
    )
