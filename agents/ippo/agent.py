"""A trained IPPO policy as a station agent."""

import numpy as np
import torch

from agents.ippo.model import ActorCritic
from agents.reinforce.rollout import make_nan_error
from agents.station.scripted import ArrayAgent
from agents.training.devices import select_device
from station_gym.observation import Field, get_observation_size


class IPPOAgent(ArrayAgent):
    """Samples its actions, so that clients with equal observations do not all act alike.

    Args:
        model: The network.
        seed: Seeds the samples.
        device: The torch device of the network.
    """

    def __init__(self, model: ActorCritic, *, seed: int = 0, device: str = "cpu") -> None:
        super().__init__(seed)
        self.device = select_device(device)
        self.model = model.to(self.device)

    @torch.inference_mode()
    def decide(self, observations: np.ndarray, masks: np.ndarray) -> np.ndarray:
        n_stations = masks.shape[1] - 1
        if observations.shape[1:] != (get_observation_size(n_stations),):
            raise ValueError(f"observations {observations.shape} do not match masks {masks.shape}")
        model = self.model
        uniform_samples = self._to_batch(self.rng.random(len(masks), np.float32))
        inputs = model.prepare_inputs(
            self._to_batch(observations), self._to_batch(masks.astype(np.int8))
        )
        actions, log_probs = model.sample_actions(
            model.group_by_policy(inputs),
            model.group_by_policy(uniform_samples),
            None if model.shared else self._get_policy_indices(observations),
        )
        if log_probs.isnan().any():
            raise make_nan_error(model.actor)
        return actions.ravel().cpu().numpy()

    def _to_batch(self, array: np.ndarray) -> torch.Tensor:
        """Return array on the device, with a leading env axis of length 1."""
        return torch.from_numpy(array[None]).to(self.device)

    def _get_policy_indices(self, observations: np.ndarray) -> torch.Tensor:
        """Return the (n,) index of each client's own policy, which is its slot."""
        slots = observations[:, Field.SLOT].astype(np.int64)
        if slots.max() >= self.model.n_policies:
            raise ValueError(
                f"these per-client policies were trained for {self.model.n_policies} clients, "
                "and the env has more; a shared policy takes any number"
            )
        return torch.from_numpy(slots).to(self.device)
