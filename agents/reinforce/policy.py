"""Policies with a fused rollout (DSAM and graph), and the agent that wraps a trained one."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from agents.reinforce.batch import InstanceBatch, InstanceView
from agents.seeds import make_rng_from_data
from agents.training.checkpoints import Checkpoint
from agents.training.devices import fork_rng, select_device
from edgegym.validation import check_choice, check_count, reject_options
from eua_gym.core.instance import Instance
from eua_gym.core.objectives import DEFAULT_UTILIZATION_WEIGHT, Objective, UtilizationObjective

MAX_WIDTH = 4096
DEFAULT_WIDTH = 16
NO_SAMPLES = np.zeros((1, 0))  # The uniform_samples of one greedy episode, in a kernel.


class Rollout(NamedTuple):
    """Episodes on one instance."""

    actions: np.ndarray  # (n_episodes, n_users) the server at each step; -1 is the cloud
    decisions: Any = None  # the policy's DecisionBuffer, if it was recorded


class FusedPolicy[BatchT: InstanceBatch, EncodingT](nn.Module):
    """Encodes in torch, rolls out in a compiled kernel, then scores its decisions in torch.

    An episode has a position for a decision about each user, then one about each server.
    """

    decodings: tuple[str, ...] = ("greedy", "sample")

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def to_tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def prepare_batch(
        self, instances: Sequence[Instance], objectives: Sequence[Objective]
    ) -> BatchT:
        raise NotImplementedError

    def encode_batch(self, batch: BatchT) -> EncodingT:
        raise NotImplementedError

    def run_rollouts(
        self,
        batch: BatchT,
        encoding: EncodingT,
        uniform_samples: Sequence[np.ndarray] | None = None,
        record: bool = False,
    ) -> list[Rollout]:
        """Sample with uniform_samples, each (n_episodes, n_users + n_servers); greedy if None."""
        raise NotImplementedError

    def compute_log_probabilities(
        self, batch: BatchT, encoding: EncodingT, rollouts: Sequence[Rollout]
    ) -> list[Tensor]:
        """Return (n_episodes, n_users + n_servers) per instance; 0 where there was no decision."""
        raise NotImplementedError

    def compute_auxiliary_loss(
        self, batch: BatchT, encoding: EncodingT, rollouts: Sequence[Rollout]
    ) -> Tensor:
        """Return a supervised loss to add to the policy gradient's, averaged over instances."""
        return torch.zeros((), device=self.device)

    def run_beam_search(self, batch: BatchT, encoding: EncodingT, width: int) -> list[Rollout]:
        raise NotImplementedError


def compute_rewards(views: Sequence[InstanceView], rollouts: Sequence[Rollout]) -> np.ndarray:
    """Return the (n_instances, n_episodes) objective values of rollouts."""
    pairs = zip(views, rollouts, strict=True)
    return np.array([view.compute_rewards(rollout.actions) for view, rollout in pairs])


def to_numpy(tensor: Tensor) -> np.ndarray:
    return tensor.detach().float().contiguous().cpu().numpy()


def compute_segment_log_softmax(
    logits: Tensor, decision_indices: Tensor, chosen_rows: Tensor, has_null_option: bool = False
) -> Tensor:
    """Return the (n_decisions,) log-softmax within each decision, at its chosen option.

    logits and decision_indices are (n_options,). chosen_rows (n_decisions,) indexes logits, or is
    -1 for the null option, an additional one with logit 0.
    """
    max_logits = logits.new_zeros(len(chosen_rows))
    max_logits.scatter_reduce_(
        0, decision_indices, logits.detach(), "amax", include_self=has_null_option
    )
    totals = (-max_logits).exp() if has_null_option else torch.zeros_like(max_logits)
    shifted_logits = logits - max_logits.index_select(0, decision_indices)
    totals = totals.index_add(0, decision_indices, shifted_logits.exp())
    chosen_logits = logits.index_select(0, chosen_rows.clamp(min=0)) * (chosen_rows >= 0)
    return chosen_logits - max_logits - totals.log()


class PolicyAgent:
    """A trained DSAM or graph policy.

    Args:
        policy: The network.
        training_weight: The utilization weight that it was trained for.
        utilization_weight: The weight in the R that selects among samples or beams. It is also an
            input of the graph policy. The default is the env's, or else training_weight.
        decoding: "greedy"; or "sample" or "beam", which return the best of `width` episodes.
        width: The number of samples or beams. The default is 16.
        seed: Seeds the samples.
        device: The torch device of the encoder.
    """

    def __init__(
        self,
        policy: FusedPolicy,
        training_weight: float = DEFAULT_UTILIZATION_WEIGHT,
        *,
        utilization_weight: float | None = None,
        decoding: str = "greedy",
        width: int | None = None,
        seed: int = 0,
        device: str = "cpu",
    ) -> None:
        check_choice("decoding", decoding, policy.decodings)
        if decoding == "greedy":
            reject_options('with decoding="greedy"', width=width)
        self.width = DEFAULT_WIDTH if width is None else width
        check_count("width", self.width, 1, MAX_WIDTH)
        check_count("seed", seed, 0)
        self._has_own_weight = utilization_weight is not None
        weight = training_weight if utilization_weight is None else utilization_weight
        self.objective = UtilizationObjective(weight)
        self.policy = policy.to(select_device(device)).eval()
        self.decoding = decoding
        self.seed = seed

    def adapt_to_objective(self, objective: Objective, is_explicit: bool) -> Self:
        if self._has_own_weight or not isinstance(objective, UtilizationObjective):
            return self
        agent = copy.copy(self)
        agent.objective = objective
        return agent

    def check_objective(self, objective: Objective) -> None:
        """A trained policy is scored on any objective."""

    @torch.inference_mode()
    def allocate(self, instance: Instance) -> np.ndarray:
        """Return the (n_users,) server of each user; -1 is the cloud.

        Args:
            instance: The users and servers.
        """
        batch = self.policy.prepare_batch([instance], [self.objective])
        (view,) = batch.views
        encoding = self.policy.encode_batch(batch)
        if self.decoding == "beam":
            (rollout,) = self.policy.run_beam_search(batch, encoding, self.width)
        elif self.decoding == "sample":
            rng = make_rng_from_data(self.seed, instance.users)
            uniform_samples = rng.random((self.width, instance.n_users + instance.n_servers))
            (rollout,) = self.policy.run_rollouts(batch, encoding, [uniform_samples])
        else:
            (rollout,) = self.policy.run_rollouts(batch, encoding)
        actions = rollout.actions
        best_episode = view.compute_rewards(actions).argmax() if len(actions) > 1 else 0
        return view.to_allocations(actions[best_episode, None])[0]


def load_policy_agent(
    checkpoint: Checkpoint, build_policy: Callable[[], FusedPolicy]
) -> Callable[..., PolicyAgent]:
    """Return a function from PolicyAgent's options to an agent with the checkpoint's weights."""
    with fork_rng():
        policy = build_policy()
    checkpoint.load_weights(policy, checkpoint.kind)
    weight = checkpoint.config["utilization_weight"]
    if weight is None:
        weight = DEFAULT_UTILIZATION_WEIGHT
    return partial(PolicyAgent, policy, weight)
