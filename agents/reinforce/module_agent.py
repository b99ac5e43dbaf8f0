"""The agent that wraps a torch module from observations to logits."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import nn

from agents.players.base import reset_agent
from agents.players.policy import Policy
from agents.reinforce.rollout import RolloutWorker, call_module, make_nan_error
from agents.training.devices import select_device
from eua_gym.observation import ObservationConfig
from eua_gym.protocols import Problem, RolloutConfig
from eua_gym.simulator import Observation, Simulator


class ModuleAgent(Policy):
    """Acts greedily with a module. One that has reset() sees every step of one episode at a time.

    Args:
        module: Maps a dict of batched tensors to (batch, n_actions) logits.
        observation_config: The observation options of its training.
        device: The torch device of the module.
        input_shapes: The shapes that the module requires, by key, without the batch axis.
        candidate_columns: The leading columns of a candidate that it reads. The default is all.
    """

    def __init__(
        self,
        module: nn.Module,
        observation_config: ObservationConfig,
        device: str = "cpu",
        input_shapes: Mapping[str, tuple[int, ...]] | None = None,
        candidate_columns: int | None = None,
    ) -> None:
        self.device = select_device(device)
        self.policy = module.to(self.device).eval()
        self.observation_config = observation_config
        self.input_shapes = input_shapes or {}
        self.candidate_columns = candidate_columns
        self.is_batched = not hasattr(module, "reset")

    def reset(self) -> None:
        reset_agent(self.policy)

    def _create_worker(self, simulator: Simulator, problem_count: int) -> RolloutWorker:
        self._check_shapes({key: space.shape for key, space in simulator.observation_space.items()})
        batch = simulator.replicate(problem_count, rollout=RolloutConfig(skip_forced_steps=True))
        return RolloutWorker(self.policy, batch, self.device, self.candidate_columns)

    def warm_up(self, simulator: Simulator, problem: Problem) -> None:
        worker = self._create_worker(simulator, 1)
        worker.start_episodes([problem], None, None)
        if self.is_batched:
            self.act(worker.simulator.buffers)

    def run_episodes(self, simulator: Simulator, problems: Sequence[Problem]) -> Simulator:
        """A module without state uses the trainer's rollout, which skips forced steps."""
        if not self.is_batched:
            return super().run_episodes(simulator, problems)
        worker = self._create_worker(simulator, len(problems))
        worker.run_episodes(problems)
        return worker.simulator

    def _check_shapes(self, shapes: Mapping[str, tuple[int, ...] | None]) -> None:
        visible_shapes = dict(shapes)
        if self.candidate_columns is not None and (shape := shapes.get("candidates")):
            visible_shapes["candidates"] = (*shape[:-1], min(shape[-1], self.candidate_columns))
        for key, shape in self.input_shapes.items():
            # A module that takes any number of candidates takes as many rows of their features.
            axes = slice(1 if key == "server_features" else 0, None)
            if visible_shapes.get(key, ())[axes] != shape[axes]:  # type: ignore[index]
                raise ValueError(
                    f"the policy was trained on observations of shapes {dict(self.input_shapes)}, "
                    f"got {shapes}; use the kind of env that it was trained on, with "
                    f"{self.observation_config.get_set_options()}"
                )

    @torch.no_grad()
    def act(
        self, observation: Observation, action_mask: np.ndarray | None = None
    ) -> int | np.ndarray:
        """Return the action with the largest legal logit.

        Args:
            observation: That of a single env, or a batch from a vector env, which gives an array.
            action_mask: A bool mask that replaces the observation's.
        """
        if not isinstance(observation, Mapping) or "action_mask" not in observation:
            raise ValueError(
                'a torch module requires the env\'s dict observation, with "action_mask"; got '
                f"{type(observation).__name__}"
            )
        is_single = observation["action_mask"].ndim == 1
        is_legal = observation["action_mask"] > 0 if action_mask is None else action_mask
        arrays = dict(observation, action_mask=is_legal)
        batch = {
            key: torch.as_tensor(array[None] if is_single else array, device=self.device)
            for key, array in arrays.items()
        }
        self._check_shapes({key: tuple(tensor.shape[1:]) for key, tensor in batch.items()})
        mask = batch["action_mask"].cpu().numpy()
        if not mask.any(axis=1).all():
            raise ValueError("the observation's action_mask has no legal action")
        logits = call_module(self.policy, batch, self.candidate_columns).float().cpu().numpy()
        legal_logits = np.where(mask, logits, -np.inf)
        actions = legal_logits.argmax(axis=1)
        best_logits = legal_logits[np.arange(len(actions)), actions]
        if np.isnan(logits).any() or not np.isfinite(best_logits).all():
            raise make_nan_error(self.policy)
        return int(actions[0]) if is_single else actions
