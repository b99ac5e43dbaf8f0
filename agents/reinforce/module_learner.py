"""REINFORCE for any torch module, through the generic rollout."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import SupportsFloat

import numpy as np
import torch
from torch import Tensor, nn

from agents.reinforce.config import ReinforceConfig
from agents.reinforce.decisions import select_decisions
from agents.reinforce.learner import ReinforceLearner
from agents.reinforce.rollout import (
    RolloutWorker,
    call_module,
    check_log_probabilities,
    make_state_error,
)
from agents.reinforce.step_memory import check_step_memory, estimate_episode_bytes
from agents.training import distributed
from agents.training.devices import enable_mixed_precision, select_env_device
from edgegym.structs import Array
from edgegym.validation import check_count, check_number, check_positive
from eua_gym.protocols import Problem, RolloutConfig
from eua_gym.simulator import Simulator

CHUNK_ROWS = {"cpu": 2048, "device": 2**19}  # Decisions per backward pass.
CREDIT_CHUNK_ROWS = {"cpu": 2**15, "device": 2**22}  # Decisions per call of gather_credit.
CHECKED_ROWS = 128  # The decisions of each step whose probabilities are computed twice.
PPO_CLIP = 0.2
# With balance, a problem with fewer decisions per episode is weighted as if it had this many.
MIN_BALANCED_DECISIONS = 250


@dataclass(frozen=True, kw_only=True)
class ModuleLearnerConfig(ReinforceConfig):
    """The settings that ModuleLearner adds."""

    minibatches: int | None = None
    """Updates per step, each on a share of its decisions, with PPO's clipped ratio. The default is
    2, or 8 in an online env or on a GPU."""
    discount: float = 0.99
    """The discount per slot of local credit in an online env."""
    discount_durations: float | None = None
    """Instead of discount, let credit fall by 1/e over this many mean durations of each trace."""
    balance: bool = False
    """Weight problems equally, not by their number of decisions. It helps the short ones."""
    candidate_columns: int | None = None
    """The leading columns of a candidate that the policy reads. The default is all of them, or
    those of the resumed run or of init. Only mlp can read more than init does: it
    starts further ones with zero weights."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("discount", self.discount, 0, 1)
        if self.discount_durations is not None:
            check_positive("discount_durations", self.discount_durations)
            if self.discount != ModuleLearnerConfig.discount:
                raise ValueError("discount has no effect with discount_durations")
        if self.minibatches is not None:
            check_count("minibatches", self.minibatches, 1, 4096)
        if self.candidate_columns is not None:
            check_count("candidate_columns", self.candidate_columns)

    def find_discount_option(self) -> str | None:
        """Return the name of the discount option that is set, if any is."""
        if self.discount_durations is not None:
            return "discount_durations"
        return "discount" if self.discount != ModuleLearnerConfig.discount else None


def compute_balancing_weights(env_indices: Tensor, samples: int) -> Tensor:
    """Return (n,) weights with mean 1, and equal sums per problem, for decisions of envs (n,)."""
    problem_indices = env_indices // samples
    counts = problem_indices.bincount().clamp(min=samples * MIN_BALANCED_DECISIONS)
    weights = 1 / counts[problem_indices]
    return weights / weights.mean()


class ModuleLearner(ReinforceLearner[ModuleLearnerConfig, nn.Module]):
    """Learns on any EUA simulator. It implements SampledEpisodes for its latest rollout.

    The module stays in evaluation mode: dropout or batch statistics would make the update's
    probabilities differ from the rollout's.
    """

    def __init__(
        self,
        config: ModuleLearnerConfig,
        model: nn.Module,
        simulator: Simulator,
        device: torch.device,
    ) -> None:
        super().__init__(config, model.eval(), device)
        self.prototype = simulator
        self.memory_kind = "cpu" if device.type == "cpu" else "device"
        self.validation_problems = list(map(simulator.sample_problem, self.make_validation_rngs()))
        if simulator.has_time and device.type == "cpu":
            self._check_memory()
        self.validation_worker = self._create_worker(len(self.validation_problems))
        self.worker = self._create_worker(
            len(self.local_indices), config.samples, record_credit=config.baseline == "local"
        )
        self.pool = self.create_pool(simulator.sample_problem)
        if self.pool:
            self.worker.simulator.load_pool(self.pool)

    def _check_memory(self) -> None:
        """Raise ValueError if a step on problems like the first validation problem cannot fit."""
        record_credit = self.config.baseline == "local"
        problem = self.validation_problems[0]
        episode_bytes = estimate_episode_bytes(self.prototype, problem, record_credit)
        check_step_memory(episode_bytes, len(self.local_indices) * self.config.samples)

    def _create_worker(
        self, problem_count: int, samples: int = 1, record_credit: bool = False
    ) -> RolloutWorker:
        env_device = select_env_device(self.device, self.config.device_step)
        rollout = RolloutConfig(samples, skip_forced_steps=True, record_credit=record_credit)
        simulator = self.prototype.replicate(problem_count * samples, env_device, rollout)
        return RolloutWorker(self.model, simulator, self.device, self.config.candidate_columns)

    @cached_property
    def greedy_worker(self) -> RolloutWorker:
        return self._create_worker(len(self.local_indices))

    def _play_greedily(self, worker: RolloutWorker, problems: Sequence[Problem]) -> np.ndarray:
        worker.run_episodes(problems)
        return worker.simulator.compute_returns()

    def compute_greedy_rewards(self) -> np.ndarray:
        problems = self.worker.simulator.list_group_problems()
        return self._play_greedily(self.greedy_worker, problems)[:, None]

    def compute_local_rewards(self) -> Array:
        config = self.config
        return self.worker.simulator.compute_local_returns(
            config.discount, config.discount_durations
        )

    def _normalize_advantages(self, advantages: Tensor, env_indices: Tensor) -> Tensor:
        """Divide advantages (n,) of envs (n,) by their root mean square: of all, or per problem.

        That sets the unit of the entropy bonus, whatever the objective's scale.
        """
        moments = torch.stack([advantages.square(), torch.ones_like(advantages)], dim=1).double()
        if self.config.standardize:
            groups = env_indices // self.config.samples
            sums = moments.new_zeros(len(self.rewards), 2).index_add_(0, groups, moments)[groups]
        else:
            sums = moments.sum(dim=0, keepdim=True)
            distributed.all_reduce_mean([sums])
        square_sums, counts = sums.unbind(1)
        # The offset keeps rounding noise from being scaled up when all episodes are equal.
        offset = 1e-9 * abs(self.rewards).max() + 1e-30
        return advantages / ((square_sums / counts).sqrt() + offset).float()

    def _gather_credit(self, table: Tensor, decisions: dict[str, Tensor]) -> Tensor:
        """Return the (n,) local credit of decisions, in chunks that bound the temporary memory."""
        simulator = self.worker.simulator
        names = ("env_indices", "action_mask", *simulator.credit_fields)
        rows = torch.arange(len(decisions["actions"]), device=self.device)
        credits = [
            simulator.gather_credit(table, select_decisions(decisions, names, chunk))
            for chunk in rows.split(CREDIT_CHUNK_ROWS[self.memory_kind])
        ]
        return torch.cat(credits)

    def collect_decisions(self, index: int) -> dict[str, Tensor]:
        """Play step index's episodes. Return their decisions, with normalized "advantages"."""
        config = self.config
        simulator = self.worker.simulator
        rngs = self.make_training_rngs(index)
        problems: Sequence[Problem] | np.ndarray
        if self.pool:
            problems = np.array([rng.integers(len(self.pool)) for rng in rngs])
        else:
            problems = list(map(self.prototype.sample_problem, rngs))
        keys = np.concatenate([rng.integers(2**62, size=config.samples) for rng in rngs])
        decisions = self.worker.run_episodes(problems, keys, simulator.credit_fields)
        self.rewards = simulator.compute_returns().reshape(len(rngs), -1)
        table = torch.as_tensor(self.baseline.compute_advantages(self))
        table = table.to(self.device, torch.float32).flatten(0, 1)
        if config.baseline == "local":
            advantages = self._gather_credit(table, decisions)
        else:
            advantages = table[decisions["env_indices"], 0]
        advantages = self._normalize_advantages(advantages, decisions["env_indices"])
        bonus = -config.compute_entropy_weight(index) * decisions["log_probs"]
        advantages = advantages + bonus
        if config.balance:
            advantages *= compute_balancing_weights(decisions["env_indices"], config.samples)
        return decisions | {"advantages": advantages}

    def _select_batch(self, decisions: dict[str, Tensor], rows: Tensor) -> dict[str, Tensor]:
        names = (*self.prototype.observation_space, "actions", "log_probs", "advantages")
        return select_decisions(decisions, names, rows)

    def _compute_log_probs(self, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return the (n,) log-probabilities of the batch's actions, and all its logits."""
        observation = {key: batch[key] for key in self.prototype.observation_space}
        logits = call_module(self.model, observation, self.config.candidate_columns).float()
        log_probs = logits.masked_fill(~batch["action_mask"], -torch.inf).log_softmax(dim=1)
        return log_probs.gather(1, batch["actions"][:, None])[:, 0], logits

    @torch.no_grad()
    def _check_module_is_stateless(self, decisions: dict[str, Tensor], rows: Tensor) -> None:
        """Raise UserCodeError unless shuffled rows (n,) have the rollout's probabilities."""
        if len(rows) == 0:
            return
        batch = self._select_batch(decisions, rows)
        try:
            log_probs, logits = self._compute_log_probs(batch)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise make_state_error(self.model, "fails on another batch size") from error
        max_logit = logits.masked_fill(~batch["action_mask"], 0).abs().max().item()
        check_log_probabilities(self.model, batch["log_probs"], log_probs, max_logit)

    def compute_loss(self, batch: dict[str, Tensor]) -> Tensor:
        """Return the summed PPO loss. On its first minibatch its gradient is REINFORCE's."""
        with enable_mixed_precision(self.device, self.config.mixed_precision):
            log_probs, _ = self._compute_log_probs(batch)
        ratio = (log_probs - batch["log_probs"]).exp()
        clipped = ratio.clamp(1 - PPO_CLIP, 1 + PPO_CLIP)
        advantages = batch["advantages"]
        return -torch.minimum(ratio * advantages, clipped * advantages).sum()

    def compute_gradients(self, decisions: dict[str, Tensor], rows: Tensor) -> Tensor:
        """Set the gradients of the mean loss over rows (n,) of decisions, and return that loss."""
        self.clear_gradients()
        count = torch.tensor(float(len(rows)))
        distributed.all_reduce_mean([count])
        total = torch.zeros((), device=self.device)
        for chunk in rows.split(CHUNK_ROWS[self.memory_kind]) if len(rows) else ():
            loss = self.compute_loss(self._select_batch(decisions, chunk)) / count.item()
            loss.backward()
            total += loss.detach()
        return total

    def step(self, index: int) -> dict[str, SupportsFloat]:
        count = self.config.minibatches
        assert count is not None
        decisions = self.collect_decisions(index)
        rows = torch.randperm(len(decisions["actions"]), device=self.device)
        self._check_module_is_stateless(decisions, rows[:CHECKED_ROWS])
        losses = []
        norms = []
        for number, minibatch in enumerate(rows.tensor_split(count)):
            losses.append(self.compute_gradients(decisions, minibatch.sort()[0]))
            norms.append(self.update_parameters(index, index * count + number))
        return {
            "reward": self.rewards.mean(),
            "entropy": -decisions["log_probs"].sum() / max(len(rows), 1),
            "loss": torch.stack(losses).mean(),
            "gradient_norm": torch.stack(norms).mean(),
            "learning_rate": self.config.compute_learning_rate(index),
        }

    def validate(self) -> dict[str, float]:
        returns = self._play_greedily(self.validation_worker, self.validation_problems)
        return {"reward": float(returns.mean())}
