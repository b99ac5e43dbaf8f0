"""Independent PPO: every client learns from its own observations and rewards."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from agents.ippo.advantages import compute_gae
from agents.ippo.model import ActorCritic, CustomActorCritic
from agents.ippo.ppo_config import PPOConfig
from agents.ippo.rollout import RoundCollector, Transitions
from agents.ippo.stored_episodes import STORED_NAMES, pack_episodes, unpack_episodes
from agents.reinforce.rollout import make_nan_error
from agents.seeds import Stream, derive_episode_seed, make_rng
from agents.training import distributed
from agents.training.checkpoints import Tensors
from agents.training.devices import GraphedFunction, enable_mixed_precision, select_env_device
from station_gym.state import IDLE, NO_CLIENT

VALUE_SCALE = 10.0  # The critic predicts returns divided by this.
FREE_EXCESS_CHANNELS = 1  # peak_penalty applies beyond this many channels above the lower bound,
MAX_PENALIZED_CHANNELS = 3  # and to at most this many.
CHECKED_SAMPLES = 256  # per step, in the check that a user's actor keeps no state
METRIC_NAMES = ("reward", "loss", "entropy", "value_loss", "kl")


class Rollout(NamedTuple):
    """The rounds that collector has just played."""

    collector: RoundCollector
    transitions: Transitions


class RolloutBatch(NamedTuple):
    """Each field is (n_policies, n_samples, ...)."""

    inputs: Tensor
    actions: Tensor
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor
    weights: Tensor  # 0 for an empty slot, which is excluded from the loss


class IPPOLearner:
    """Implements the Learner protocol. config must have its defaults resolved.

    With envs on a GPU, a step replays two CUDA graphs: the rollout and the update. Both read their
    random numbers and schedules from tensors that the step fills first.
    """

    def __init__(self, config: PPOConfig, model: ActorCritic, device: torch.device) -> None:
        self.config = config
        self.model = model.to(device)
        self.device = device
        self.n_rounds = cast(int, config.rounds)
        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.local_indices = distributed.get_rank_shard("num_envs", cast(int, config.num_envs))
        self.env_device = select_env_device(device, config.device_step)
        # The all-reduces of several processes cannot be captured.
        self.graph_device = self.env_device if distributed.get_world_size() == 1 else None
        is_graphed = self.graph_device is not None and device.type == "cuda"
        self.optimizer: torch.optim.Optimizer = torch.optim.Adam(
            parameters, fused=device.type != "meta", capturable=is_graphed
        )
        # Adam requires float32 on a GPU. A float64 on the host acts exactly as a Python float.
        self.learning_rate = torch.zeros((), dtype=torch.float64)
        if is_graphed:
            self.learning_rate = self.learning_rate.to(device, torch.float32)
        self.optimizer.param_groups[0]["lr"] = self.learning_rate
        self.entropy_weight = torch.zeros((), device=device)
        self.update_graphs: dict[tuple[RoundCollector, int], GraphedFunction[Tensor]] = {}
        self.collectors = self._create_collectors(len(self.local_indices), config.problem_pool)
        self.validation_collectors = self._create_collectors(config.validation_episodes)
        self.episode_counts = [0] * len(self.collectors)
        for scenario_index in range(len(self.collectors)):
            self._reset_env(scenario_index)
        max_samples = max(collector.uniform_samples.numel() for collector in self.collectors)
        shape = (config.epochs, max_samples // model.n_policies)
        self.sample_orders = torch.zeros(shape, dtype=torch.int64, device=device)

    def _create_collectors(
        self, num_envs: int, problem_pool: int | None = None
    ) -> list[RoundCollector]:
        envs = self.config.make_envs(num_envs, self.env_device, problem_pool)
        return [RoundCollector(env, self.model, self.n_rounds, self.device) for env in envs]

    def _reset_env(self, scenario_index: int) -> None:
        episode = self.episode_counts[scenario_index]
        seed = derive_episode_seed(Stream.TRAINING, self.config.seed, scenario_index, episode)
        self.collectors[scenario_index].env.reset(seed + self.local_indices.start)

    def step(self, index: int) -> dict[str, Tensor]:
        """Collect a batch and learn from it. Return the means of the metrics."""
        config = self.config
        remaining_fraction = 1 - index / config.steps
        self.entropy_weight.fill_(config.entropy * remaining_fraction)
        self.learning_rate.fill_(config.learning_rate * remaining_fraction)
        rollout = self.collect_rollouts(index)
        collector, transitions = rollout
        orders = self._shuffle_samples(index, transitions.actions.numel() // self.model.n_policies)
        if isinstance(self.model, CustomActorCritic):
            self._check_custom_actor(self.model, transitions, orders[0])

        key = (collector, len(transitions.actions))  # It determines the views that a graph reads.
        if key not in self.update_graphs:
            update = partial(self._update_parameters, rollout, orders)
            self.update_graphs[key] = GraphedFunction(update, self.graph_device)
        metrics = self.update_graphs[key]().clone()

        if collector.env.truncated:
            scenario_index = self.collectors.index(collector)
            self.episode_counts[scenario_index] += 1
            self._reset_env(scenario_index)
        return dict(zip(METRIC_NAMES, metrics, strict=True))

    def collect_rollouts(self, index: int) -> Rollout:
        """Play config.rounds rounds of step index's scenario, or up to the truncation."""
        collector = self.collectors[index % len(self.collectors)]
        if self.env_device is None:  # Each env has a random stream of its own.
            shape = (self.n_rounds, collector.env.config.n_clients)
            seed = self.config.seed
            rngs = [make_rng(Stream.DECISIONS, seed, index, env) for env in self.local_indices]
            samples = np.stack([rng.random(shape, np.float32) for rng in rngs], axis=1)
            collector.uniform_samples.copy_(torch.from_numpy(samples))
        else:
            collector.uniform_samples.uniform_()
        return Rollout(collector, collector.collect_rounds())

    def _shuffle_samples(self, index: int, n_samples: int) -> Tensor:
        """Return an (epochs, n_samples) view of sample_orders, with a new permutation per row."""
        orders = self.sample_orders[:, :n_samples]
        rng = make_rng(Stream.DECISIONS, self.config.seed, index)
        for order in orders:
            if self.env_device is None:
                order.copy_(torch.from_numpy(rng.permutation(n_samples)))
            else:
                order.copy_(torch.randperm(n_samples, device=self.device))
        return orders

    def _check_custom_actor(
        self, model: CustomActorCritic, transitions: Transitions, order: Tensor
    ) -> None:
        """Check for NaNs, and for state on the first minibatch of order (n_samples,)."""
        if transitions.log_probs.isnan().any():
            raise make_nan_error(model.actor)
        sample_indices = order.chunk(self.config.minibatches)[0][:CHECKED_SAMPLES]
        model.check_actor_is_stateless(
            self._group_rounds(transitions.inputs)[:, sample_indices],
            self._group_rounds(transitions.actions)[:, sample_indices],
            self._group_rounds(transitions.log_probs)[:, sample_indices],
        )

    def _update_parameters(self, rollout: Rollout, orders: Tensor) -> Tensor:
        """Update on each minibatch of orders (epochs, n_samples). Return METRIC_NAMES' means."""
        metrics = []
        for minibatch in self._iterate_minibatches(self.build_batch(rollout), orders):
            with enable_mixed_precision(self.device, self.config.mixed_precision):
                loss, loss_metrics = self.compute_loss(minibatch, self.entropy_weight)
            self.model.zero_grad()
            loss.backward()
            distributed.average_gradients(self.model)
            # In a congested batch the critic's gradient is thousands of times the actor's. Under
            # a joint norm, the actor would then stop learning, and the congestion would persist.
            self._clip_gradients(self.model.actor)
            self._clip_gradients(self.model.critic)
            self.optimizer.step()
            metrics.append(torch.cat([loss.detach()[None], loss_metrics]))
        transitions = rollout.transitions
        sample_count = (transitions.clients != NO_CLIENT).float().sum()
        mean_reward = transitions.rewards.sum() / sample_count.clamp(min=1)
        return torch.cat([mean_reward[None], torch.stack(metrics).mean(dim=0)])

    @torch.no_grad()
    def build_batch(self, rollout: Rollout) -> RolloutBatch:
        """Return rollout's samples with their advantages. Its env must not have been reset."""
        config = self.config
        collector, transitions = rollout
        inputs = self._group_rounds(transitions.inputs)
        values = self._compute_values(inputs, collector.prepare_inputs())
        rewards = self._apply_peak_penalty(transitions, collector)
        advantages = compute_gae(
            rewards, values, transitions.departed, config.discount, config.gae_lambda
        )
        batch = RolloutBatch(
            inputs=inputs,
            actions=self._group_rounds(transitions.actions),
            log_probs=self._group_rounds(transitions.log_probs),
            advantages=self._group_rounds(advantages),
            returns=self._group_rounds((advantages + values[:-1]) / VALUE_SCALE),
            weights=self._group_rounds((transitions.clients != NO_CLIENT).float()),
        )
        return _standardize_batch(batch)

    def _group_rounds(self, values: Tensor) -> Tensor:
        """Reshape (n_rounds, num_envs, n_clients, ...) to (n_policies, n_samples, ...)."""
        return self.model.group_by_policy(values.flatten(0, 1))

    def _compute_values(self, inputs: Tensor, last_inputs: Tensor) -> Tensor:
        """Return the (n_rounds + 1, num_envs, n_clients) values, in units of reward.

        inputs is (n_policies, n_samples, size), and last_inputs (num_envs, n_clients, size).
        """
        model = self.model
        num_envs, n_clients = last_inputs.shape[:2]
        chunks = [*inputs.chunk(self.config.minibatches, dim=1), model.group_by_policy(last_inputs)]
        with enable_mixed_precision(self.device, self.config.mixed_precision):
            values = torch.cat([model.compute_values(chunk) for chunk in chunks], dim=1)
        values = model.group_by_client(values, n_clients).reshape(-1, num_envs, n_clients)
        return VALUE_SCALE * values

    def _apply_peak_penalty(self, transitions: Transitions, collector: RoundCollector) -> Tensor:
        """Return the rewards, minus the penalty of each upload in a round with excess channels."""
        if not self.config.peak_penalty:
            return transitions.rewards
        excess = collector.compute_excess_channels(len(transitions.rewards))
        penalized_channels = (excess - FREE_EXCESS_CHANNELS).clamp(0, MAX_PENALIZED_CHANNELS)
        penalties = self.config.peak_penalty * penalized_channels[..., None]
        return transitions.rewards - penalties * (transitions.actions != IDLE)

    def _iterate_minibatches(self, batch: RolloutBatch, orders: Tensor) -> Iterator[RolloutBatch]:
        """Yield the minibatches of each epoch, in its row of orders (epochs, n_samples)."""
        n_policies, n_samples = batch.actions.shape
        # Selecting from the flattened axes is faster than indexing both.
        flat_fields = [field.flatten(0, 1) for field in batch]
        first_rows = torch.arange(n_policies, device=self.device)[:, None] * n_samples
        for order in orders:
            for sample_indices in order.chunk(self.config.minibatches):
                rows = first_rows + sample_indices
                yield RolloutBatch._make(
                    field.index_select(0, rows.ravel()).unflatten(0, rows.shape)
                    for field in flat_fields
                )

    def compute_loss(
        self, batch: RolloutBatch, entropy_weight: float | Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the sum of the policies' mean losses, and the mean entropy, value loss and KL."""
        config = self.config
        log_probs, entropy, station_biases = self.model.evaluate_actions(
            batch.inputs, batch.actions
        )
        log_ratio = log_probs - batch.log_probs
        ratio = log_ratio.exp()
        clipped_ratio = ratio.clamp(1 - config.clip, 1 + config.clip)
        surrogate_objective = torch.min(ratio * batch.advantages, clipped_ratio * batch.advantages)
        value_loss = (self.model.compute_values(batch.inputs) - batch.returns).square()
        losses = config.value_weight * value_loss - surrogate_objective - entropy_weight * entropy
        if config.station_bias_penalty and station_biases is not None:
            losses = losses + config.station_bias_penalty * station_biases.square()
        with torch.no_grad():
            approximate_kl = ratio - 1 - log_ratio
            metrics = torch.stack([entropy, value_loss, approximate_kl]) * batch.weights
        return (losses * batch.weights).mean(dim=1).sum(), metrics.mean(dim=(1, 2))

    def _clip_gradients(self, network: nn.Module) -> None:
        """Clip each policy's gradient separately, so that the learners stay independent."""
        gradients = [
            parameter.grad.view(self.model.n_policies, -1)
            for parameter in network.parameters()
            if parameter.grad is not None
        ]
        norms = torch.cat(gradients, dim=1).norm(dim=1, keepdim=True)
        scales = (self.config.max_gradient_norm / (norms + 1e-6)).clamp(max=1)
        for gradient in gradients:
            gradient.mul_(scales)

    def validate(self) -> dict[str, float]:
        """Return metrics over the second half of each episode, after the initial transient."""
        rng = make_rng(Stream.VALIDATION, 0)
        episodes = []
        for collector in self.validation_collectors:
            env = collector.env
            env.reset(derive_episode_seed(Stream.VALIDATION, 0))
            while not env.truncated:
                samples = collector.uniform_samples[: collector.get_next_round_count()]
                samples.copy_(torch.from_numpy(rng.random(samples.shape, np.float32)))
                collector.collect_rounds()
            episodes += env.metrics(first_round=env.simulator.last_round // 2)
        return {
            "reward": float(np.nanmean([episode.mean_reward for episode in episodes])),
            "alpha": float(np.nanmean([episode.alpha for episode in episodes])),
            "gamma_total": float(np.nanmean([episode.gamma_total for episode in episodes])),
        }

    def state_dict(self) -> Tensors:
        """Return the running episodes of all processes. Episode counts determine their traces."""
        round_indices = [collector.env.simulator.round_index for collector in self.collectors]
        state = {
            "episodes": torch.tensor(self.episode_counts),
            "rounds": torch.tensor(round_indices),
        }
        for index, collector in enumerate(self.collectors):
            for name, tensor in pack_episodes(collector.state).items():
                state[f"{index}.{name}"] = distributed.all_gather(tensor.cpu())
        return state

    def load_state_dict(self, state: Tensors) -> None:
        self.episode_counts = state["episodes"].tolist()
        for index, collector in enumerate(self.collectors):
            self._reset_env(index)
            simulator = collector.env.simulator
            simulator.round_index = int(state["rounds"][index])
            last_rounds = torch.as_tensor(simulator.data.last_rounds)
            collector.state.round_index.copy_(last_rounds.clamp(max=simulator.round_index))
            tensors = {name: state[f"{index}.{name}"][self.local_indices] for name in STORED_NAMES}
            unpack_episodes(tensors, collector.state)


def _standardize_batch(batch: RolloutBatch) -> RolloutBatch:
    """Standardize each policy's advantages, and scale its sample weights to a mean of 1."""
    advantages = batch.advantages
    weights = batch.weights
    terms = torch.stack([weights, advantages * weights, advantages * advantages * weights])
    moments = terms.mean(dim=-1, keepdim=True)
    distributed.all_reduce_mean([moments])
    occupancy = moments[0].clamp(min=1e-9)
    mean, mean_square = moments[1:] / occupancy
    deviation = (mean_square - mean * mean).clamp(min=0).sqrt() + 1e-6
    return batch._replace(advantages=(advantages - mean) / deviation, weights=weights / occupancy)
