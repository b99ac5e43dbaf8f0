"""Independent PPO: every client learns from its own observations and rewards."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from agents.ippo.advantages import compute_gae
from agents.ippo.model import ActorCritic, CustomActorCritic
from agents.ippo.rollout import RoundCollector
from agents.reinforce.rollout import make_nan_error
from agents.seeds import Stream, derive_episode_seed, make_rng
from agents.training import distributed
from agents.training.checkpoints import Tensors
from agents.training.devices import enable_mixed_precision, select_env_device

VALUE_SCALE = 10.0
SAVED_FIELDS = ("client_integers", "client_floats", "logs", "observations", "masks", "clients")


class RolloutBatch(NamedTuple):
    """Each field is (n_policies, n_samples, ...)."""

    inputs: Tensor
    actions: Tensor
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor
    weights: Tensor  # 0 for an empty slot, which is excluded from the loss


class IPPOLearner:
    """config is an IPPOTraining with its defaults resolved."""

    def __init__(self, config: Any, model: ActorCritic, device: torch.device) -> None:
        self.config, self.model, self.device = config, model.to(device), device
        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimizer: torch.optim.Optimizer = torch.optim.Adam(
            parameters, fused=device.type != "meta"
        )
        self.local_indices = distributed.get_rank_shard("num_envs", config.num_envs)
        self.env_device = select_env_device(device, config.device_step)
        self.collectors = self._create_collectors(len(self.local_indices))
        self.validation_collectors = self._create_collectors(config.validation_episodes)
        self.episode_counts = [0] * len(self.collectors)
        for scenario_index in range(len(self.collectors)):
            self._reset_env(scenario_index)

    def _create_collectors(self, num_envs: int) -> list[RoundCollector]:
        envs = self.config.make_envs(num_envs, self.env_device)
        return [RoundCollector(env, self.model, self.config.rounds, self.device) for env in envs]

    def _reset_env(self, scenario_index: int) -> None:
        episode = self.episode_counts[scenario_index]
        seed = derive_episode_seed(Stream.TRAINING, self.config.seed, scenario_index, episode)
        self.collectors[scenario_index].env.reset(seed + self.local_indices.start)

    def _sample_uniforms(self, index: int, n_clients: int) -> Tensor:
        """Return (rounds, num_envs, n_clients). On the host, each env has a stream of its own."""
        config = self.config
        if self.env_device is not None:
            return torch.rand(config.rounds, len(self.local_indices), n_clients, device=self.device)
        rngs = [make_rng(Stream.DECISIONS, config.seed, index, env) for env in self.local_indices]
        rows = [rng.random((config.rounds, n_clients), np.float32) for rng in rngs]
        return torch.from_numpy(np.stack(rows, axis=1)).to(self.device)

    @torch.no_grad()
    def collect_rollouts(self, index: int) -> tuple[RolloutBatch, Tensor]:
        """Play config.rounds rounds, or to the truncation. Also return the mean reward."""
        config, model, scenario_index = self.config, self.model, index % len(self.collectors)
        collector = self.collectors[scenario_index]
        n_clients = collector.env.config.n_clients
        rounds = collector.collect_rounds(self._sample_uniforms(index, n_clients))
        if isinstance(model, CustomActorCritic) and rounds["log_probs"].isnan().any():
            raise make_nan_error(model.actor)
        rewards, is_present = rounds["rewards"], (rounds["clients"] >= 0).float()
        mean_reward = rewards.sum() / is_present.sum().clamp(min=1)
        if config.peak_penalty:
            excess = (collector.compute_excess_channels(len(rewards)) - 1).clamp(0, 3)
            rewards = rewards - config.peak_penalty * excess[..., None] * (rounds["actions"] > 0)

        def group(values: Tensor) -> Tensor:
            return model.group_by_policy(values.flatten(0, 1))

        inputs, last_inputs = group(rounds["inputs"]), collector.prepare_inputs()
        parts = (*inputs.chunk(config.minibatches, dim=1), model.group_by_policy(last_inputs))
        with enable_mixed_precision(self.device, config.mixed_precision):
            values = torch.cat([model.compute_values(part) for part in parts], dim=1)
        values = VALUE_SCALE * model.group_by_client(values, n_clients).reshape(
            -1, *rewards.shape[1:]
        )
        advantages = compute_gae(
            rewards, values, rounds["departed"], config.discount, config.gae_lambda
        )
        returns = (advantages + values[:-1]) / VALUE_SCALE
        if collector.env.truncated:
            self.episode_counts[scenario_index] += 1
            self._reset_env(scenario_index)
        columns = (rounds["actions"], rounds["log_probs"], advantages, returns, is_present)
        return _standardize_batch(RolloutBatch(inputs, *map(group, columns))), mean_reward

    def compute_loss(self, batch: RolloutBatch, entropy_weight: float) -> tuple[Tensor, Tensor]:
        """Return the sum of the policies' mean losses, and the mean entropy, value loss and KL."""
        log_probs, entropy = self.model.evaluate_actions(batch.inputs, batch.actions)
        log_ratio = log_probs - batch.log_probs
        ratio, clip = log_ratio.exp(), self.config.clip
        clipped = ratio.clamp(1 - clip, 1 + clip)
        surrogate_objective = torch.min(ratio * batch.advantages, clipped * batch.advantages)
        value_loss = (self.model.compute_values(batch.inputs) - batch.returns).square()
        losses = (
            self.config.value_weight * value_loss - surrogate_objective - entropy_weight * entropy
        )
        with torch.no_grad():
            metrics = torch.stack([entropy, value_loss, ratio - 1 - log_ratio]) * batch.weights
        return (losses * batch.weights).mean(dim=1).sum(), metrics.mean(dim=(1, 2))

    def step(self, index: int) -> dict[str, Any]:
        config, remaining = self.config, 1 - index / self.config.steps
        samples, reward = self.collect_rollouts(index)
        self.optimizer.param_groups[0]["lr"] = config.learning_rate * remaining
        rng, n_samples = make_rng(Stream.DECISIONS, config.seed, index), samples.actions.shape[1]
        first_rows = torch.arange(self.model.n_policies, device=self.device)[:, None] * n_samples
        columns, metrics = [column.flatten(0, 1) for column in samples], []
        for _ in range(config.epochs):
            if self.env_device is None:
                order = torch.from_numpy(rng.permutation(n_samples)).to(self.device)
            else:
                order = torch.randperm(n_samples, device=self.device)
            for minibatch in order.chunk(config.minibatches):
                rows = first_rows + minibatch
                batch = RolloutBatch._make(
                    column.index_select(0, rows.ravel()).unflatten(0, rows.shape)
                    for column in columns
                )
                with enable_mixed_precision(self.device, config.mixed_precision):
                    loss, means = self.compute_loss(batch, config.entropy * remaining)
                self.model.zero_grad()
                loss.backward()
                self._clip_gradients(distributed.average_gradients(self.model))
                self.optimizer.step()
                metrics.append(torch.cat([loss.detach()[None], means]))
        names = ("loss", "entropy", "value_loss", "kl")
        return {"reward": reward} | dict(zip(names, torch.stack(metrics).mean(dim=0), strict=True))

    def _clip_gradients(self, gradients: list[Tensor]) -> None:
        """Clip each policy's gradient separately, so that the learners stay independent."""
        rows = [gradient.view(self.model.n_policies, -1) for gradient in gradients]
        norms = torch.cat(rows, dim=1).norm(dim=1, keepdim=True)
        scale = (self.config.max_gradient_norm / (norms + 1e-6)).clamp(max=1)
        for row in rows:
            row.mul_(scale)

    def validate(self) -> dict[str, float]:
        """Return metrics over the second half of each episode, after the initial transient."""
        rng, results = make_rng(Stream.VALIDATION, 0), []
        for collector in self.validation_collectors:
            env = collector.env
            env.reset(derive_episode_seed(Stream.VALIDATION, 0))
            while not env.truncated:
                count = min(
                    self.config.rounds, env.simulator.last_round - env.simulator.round_index
                )
                uniforms = rng.random((count, env.num_envs, env.config.n_clients), np.float32)
                collector.collect_rounds(torch.from_numpy(uniforms).to(self.device))
            results += env.metrics(env.simulator.last_round // 2)
        names = {"reward": "mean_reward", "alpha": "alpha", "gamma_total": "gamma_total"}
        return {
            name: float(np.nanmean([getattr(result, field) for result in results]))
            for name, field in names.items()
        }

    def state_dict(self) -> Tensors:
        """Return the running episodes of all processes. Episode counts determine their traces."""
        state = {"episodes": torch.tensor(self.episode_counts)}
        state["rounds"] = torch.tensor([one.env.simulator.round_index for one in self.collectors])
        for index, collector in enumerate(self.collectors):
            for name in SAVED_FIELDS:
                state[f"{index}.{name}"] = distributed.all_gather(
                    getattr(collector.state, name).cpu()
                )
        return state

    def load_state_dict(self, state: Tensors) -> None:
        self.episode_counts = state["episodes"].tolist()
        for index, collector in enumerate(self.collectors):
            self._reset_env(index)
            simulator, round_index = collector.env.simulator, int(state["rounds"][index])
            simulator.round_index = round_index
            last_rounds = torch.as_tensor(simulator.data.last_rounds)
            collector.state.round_index.copy_(last_rounds.clamp(max=round_index))
            for name in SAVED_FIELDS:
                saved = state[f"{index}.{name}"][self.local_indices]
                getattr(collector.state, name)[:, : saved.shape[1]] = saved


def _standardize_batch(batch: RolloutBatch) -> RolloutBatch:
    """Standardize each policy's advantages, and scale its sample weights to a mean of 1."""
    raw, weights = batch.advantages, batch.weights
    moments = torch.stack([weights, raw * weights, raw * raw * weights]).mean(-1, keepdim=True)
    distributed.all_reduce_mean([moments])
    occupancy = moments[0].clamp(min=1e-9)
    mean, square = moments[1:] / occupancy
    deviation = (square - mean * mean).clamp(min=0).sqrt() + 1e-6
    return batch._replace(advantages=(raw - mean) / deviation, weights=weights / occupancy)
