"""Steps a batched station env with an ActorCritic, on the CPU or a GPU."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from agents.ippo.model import ActorCritic
from agents.training.devices import GraphedFunction
from station_gym import StationVectorEnv
from station_gym.rules import TOLERANCE
from station_gym.state import StationState


class Transitions(NamedTuple):
    """Each field is (num_envs, n_clients, ...) for one round, or has a leading axis of rounds."""

    inputs: Tensor
    clients: Tensor
    actions: Tensor
    log_probs: Tensor
    rewards: Tensor
    departed: Tensor


class RoundCollector:
    """Plays rounds, and keeps the latest n_rounds in buffers of shape (n_rounds, num_envs, ...)."""

    def __init__(
        self, env: StationVectorEnv, model: ActorCritic, n_rounds: int, device: torch.device
    ) -> None:
        self.env = env
        self.model = model
        self.device = device
        # These tensors share the simulator's memory.
        self.state = StationState._make(map(torch.as_tensor, env.simulator.state))
        shape = (n_rounds, env.num_envs, env.config.n_clients)
        input_size = self.prepare_inputs().shape[-1]
        self.buffers = Transitions(
            inputs=torch.zeros(*shape, input_size, device=device),
            clients=torch.zeros(shape, dtype=torch.int64, device=device),
            actions=torch.zeros(shape, dtype=torch.int64, device=device),
            log_probs=torch.zeros(shape, device=device),
            rewards=torch.zeros(shape, device=device),
            departed=torch.zeros(shape, dtype=torch.bool, device=device),
        )
        self.uniform_samples = torch.zeros(shape, device=device)  # They select the actions.
        self.rollout_graphs: dict[int, GraphedFunction[None]] = {}  # by the number of rounds

    def prepare_inputs(self) -> Tensor:
        """Return the (num_envs, n_clients, size) inputs of the current round."""
        return self.model.prepare_inputs(self.state.observations, self.state.masks).to(self.device)

    def _play_round(self, uniform_samples: Tensor) -> Transitions:
        """Play one round with uniform_samples (num_envs, n_clients)."""
        model = self.model
        state = self.state
        n_clients = self.env.config.n_clients
        inputs = self.prepare_inputs()
        clients = state.clients.clone()
        actions, log_probs = model.sample_actions(
            model.group_by_policy(inputs), model.group_by_policy(uniform_samples)
        )
        actions = model.group_by_client(actions, n_clients)
        state.actions.copy_(actions)
        self.env.simulator.launch_step()
        return Transitions(
            inputs=inputs,
            clients=clients,
            actions=actions,
            log_probs=model.group_by_client(log_probs, n_clients),
            rewards=state.rewards,
            departed=state.departed,
        )

    def _play_rounds(self, round_count: int) -> None:
        for index in range(round_count):
            transitions = self._play_round(self.uniform_samples[index])
            for buffer, values in zip(self.buffers, transitions, strict=True):
                buffer[index] = values

    def get_next_round_count(self) -> int:
        """Return n_rounds, or the number of rounds until all episodes have ended if it is less."""
        simulator = self.env.simulator
        return min(len(self.uniform_samples), simulator.last_round - simulator.round_index)

    @torch.no_grad()
    def collect_rounds(self) -> Transitions:
        """Play get_next_round_count() rounds with uniform_samples. Return views of the buffers."""
        round_count = self.get_next_round_count()
        if round_count not in self.rollout_graphs:
            play_rounds = partial(self._play_rounds, round_count)
            self.rollout_graphs[round_count] = GraphedFunction(play_rounds, self.env.device)
        self.rollout_graphs[round_count]()
        self.env.simulator.round_index += round_count
        return Transitions._make(buffer[:round_count] for buffer in self.buffers)

    def compute_excess_channels(self, round_count: int) -> Tensor:
        """Return the (round_count, num_envs) channels above the bound in the latest rounds."""
        state = self.state
        end = state.round_index.max()  # A CUDA graph would keep the host's index as a constant.
        rounds = end + torch.arange(-round_count, 0, device=end.device)
        bounds = (state.log_load.index_select(1, rounds) * (1 - TOLERANCE)).ceil()
        excess = state.log_channels.index_select(1, rounds) - bounds
        return excess.T.to(self.device, torch.float32)
