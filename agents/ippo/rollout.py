"""Steps a batched station env with an ActorCritic, on the CPU or a GPU."""

from typing import Any

import torch
from torch import Tensor

from agents.ippo.model import ActorCritic
from agents.training.devices import GraphedFunction
from station_gym import StationVectorEnv
from station_gym.state import LOG_CHANNELS, LOG_LOAD

BUFFER_DTYPES = {
    "actions": torch.int64,
    "log_probs": torch.float32,
    "rewards": torch.float32,
    "departed": torch.bool,
    "clients": torch.int64,
}


class RoundCollector:
    """Plays rounds, and keeps the latest n_rounds in buffers of shape (n_rounds, num_envs, ...)."""

    def __init__(
        self, env: StationVectorEnv, model: ActorCritic, n_rounds: int, device: torch.device
    ) -> None:
        self.env, self.model, self.device, self.n_rounds = env, model, device, n_rounds
        self.state: Any = type(env.simulator.state)(*map(torch.as_tensor, env.simulator.state))
        shape = (n_rounds, *self.state.clients.shape)
        self.buffers = {
            k: torch.zeros(shape, dtype=v, device=device) for k, v in BUFFER_DTYPES.items()
        }
        self.buffers["inputs"] = torch.zeros(*shape, self.prepare_inputs().shape[2], device=device)
        self.uniform_samples = torch.zeros(shape[1:], device=device)
        self.play_round = GraphedFunction(self.step_round, env.device)

    def prepare_inputs(self) -> Tensor:
        """Return the (num_envs, n_clients, size) inputs of the current round."""
        return self.model.prepare_inputs(self.state.observations, self.state.masks).to(self.device)

    def step_round(self) -> dict[str, Tensor]:
        """Play one round with uniform_samples, and return a row for each buffer."""
        model, state, inputs = self.model, self.state, self.prepare_inputs()
        samples = model.sample_actions(*map(model.group_by_policy, (inputs, self.uniform_samples)))
        actions, log_probs = (model.group_by_client(x, inputs.shape[1]) for x in samples)
        row = {"inputs": inputs, "actions": actions, "log_probs": log_probs}
        row["clients"] = state.clients.clone()
        state.actions.copy_(actions)
        self.env.simulator.launch_step()
        return row | {"rewards": state.rewards, "departed": state.departed}

    @torch.no_grad()
    def collect_rounds(self, uniform_samples: Tensor) -> dict[str, Tensor]:
        """Play a round per row of uniform_samples (n_rounds, num_envs, n_clients), at most."""
        simulator = self.env.simulator
        count = min(len(uniform_samples), simulator.last_round - simulator.round_index)
        for index in range(count):
            self.uniform_samples.copy_(uniform_samples[index])
            for name, value in self.play_round().items():
                self.buffers[name][index] = value
        simulator.round_index += count
        return {name: buffer[:count] for name, buffer in self.buffers.items()}

    def compute_excess_channels(self, count: int) -> Tensor:
        """Return the (count, num_envs) channels above the lower bound in the latest rounds."""
        end = self.env.simulator.round_index
        logs = self.state.logs[:, end - count : end]
        excess = logs[..., LOG_CHANNELS] - (logs[..., LOG_LOAD] - 1e-9).ceil()
        return excess.T.to(self.device, torch.float32)
