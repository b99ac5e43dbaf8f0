"""Makes an agent of a function or a Stable-Baselines3 model that maps observations to actions."""

import inspect
import pkgutil
from collections.abc import Sequence
from typing import Any

import numpy as np

from agents.envs import make_simulator_for
from edgegym.validation import validate_actions
from eua_gym.core.instance import Instance


class EnvAgent:
    """Plays a policy through the env. as_agent documents the arguments."""

    def __init__(self, policy: Any, normalizer: Any, env_options: dict[str, Any]) -> None:
        if not callable(getattr(policy, "predict", policy)):
            raise ValueError(f"{policy!r} has no allocate() or predict(), and is not a function")
        self.policy, self.normalizer, self.env_options = policy, normalizer, env_options
        self.illegal_actions = 0  # Over all calls. Each one sent its user to the cloud.
        predict = getattr(policy, "predict", None)
        self._predict_parameters = tuple(inspect.signature(predict).parameters if predict else ())
        # A function may keep state between steps, so it sees one episode at a time.
        self.is_batched = hasattr(policy, "observation_space") and predict is not None

    def allocate(self, instance: Instance) -> np.ndarray:
        """Return the (n_users,) server of each user; -1 is the cloud.

        Args:
            instance: The users and servers.
        """
        return self.play_episodes([instance], {}).get_allocation(0)

    def play_episodes(self, problems: Sequence[Any], env_options: dict[str, Any]) -> Any:
        """Play each problem to its end, and return the simulator.

        Args:
            problems: Instances or traces: one, or several of one shape if is_batched.
            env_options: The env's options. They must not contradict the agent's own.
        """
        for name in env_options.keys() & self.env_options.keys():
            if env_options[name] != self.env_options[name]:
                raise ValueError(
                    f"the agent has {name}={self.env_options[name]!r}, but the env has "
                    f"{env_options[name]!r}"
                )
        simulator = make_simulator_for(problems[0], env_options | self.env_options)
        simulator = simulator.replicate(len(problems))
        simulator.reset(problems)
        state, recurrent_state, is_first = simulator.state, None, True
        while not state.terminated.all():
            rows = slice(None) if self.is_batched else 0
            observation = {key: array[rows].copy() for key, array in simulator.buffers.items()}
            actions, recurrent_state = self._act(observation, recurrent_state, is_first)
            shape = np.shape(actions) if np.size(actions) == len(problems) else (len(problems),)
            max_action = simulator.action_space.n - 1
            state.actions[:], is_first = validate_actions(actions, shape, max_action), False
            simulator.launch_step()
        self.illegal_actions += int(state.illegal_actions.sum())
        return simulator

    def _act(
        self, observation: dict[str, np.ndarray], state: Any, is_first: bool
    ) -> tuple[Any, Any]:
        mask = observation["action_mask"] > 0
        if self.normalizer is not None:
            observation = self.normalizer.normalize_obs(observation)
        if not hasattr(self.policy, "predict"):
            return self.policy(observation), None
        starts = np.full(mask.shape[:-1] or 1, is_first)
        arguments = {"action_masks": mask, "state": state, "episode_start": starts}
        arguments = {k: v for k, v in arguments.items() if k in self._predict_parameters}
        return self.policy.predict(observation, deterministic=True, **arguments)


def as_agent(policy: Any, *, normalizer: Any = None, **env_options: Any) -> Any:
    """Return an agent that plays a policy through the env.

    Args:
        policy: A function from an observation to an action; a Stable-Baselines3 model; or a torch
            module from a batch of candidate observations to logits.
        normalizer: The model's VecNormalize. The default is the one that the model holds.
        env_options: The options of its training that define the observation, such as observation,
            cloud, mask, order and observe_users. A model's observation space sets the defaults.
    """
    if hasattr(policy, "forward") and not hasattr(policy, "predict"):
        from agents.reinforce.module_agent import ModuleAgent

        if normalizer is not None:
            raise ValueError("normalizer cannot be used with a torch module")
        return ModuleAgent(policy, {"observation": "candidates"} | env_options)
    if normalizer is None and hasattr(policy, "get_vec_normalize_env"):
        normalizer = policy.get_vec_normalize_env()
    fields = getattr(getattr(policy, "observation_space", None), "spaces", {})
    if "candidates" in fields:
        count = fields["candidates"].shape[0]
        env_options = {"observation": "candidates", "max_candidates": count} | env_options
    elif "users" in fields:
        env_options = {"observe_users": True} | env_options
    return EnvAgent(policy, normalizer, env_options)


def load_sb3_agent(source: str, *, cloud: str | None = None, mask: str | None = None) -> EnvAgent:
    """Load "sb3:ALGORITHM:path" with the env options of its training. This unpickles the file."""
    algorithm, _, path = source.removeprefix("sb3:").partition(":")
    for package in ("stable_baselines3", "sb3_contrib"):
        if algorithm in (module := pkgutil.resolve_name(package)).__all__ and path:
            options = {name: value for name, value in (("cloud", cloud), ("mask", mask)) if value}
            return as_agent(getattr(module, algorithm).load(path, device="cpu"), **options)
    raise ValueError(
        f"expected sb3:ALGORITHM:path, such as sb3:MaskablePPO:model.zip, got {source!r}"
    )
