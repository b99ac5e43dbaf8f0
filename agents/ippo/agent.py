"""A trained IPPO policy as a station agent."""

import numpy as np
import torch

from agents.ippo.model import ActorCritic
from agents.reinforce.rollout import make_nan_error
from agents.station.scripted import ArrayAgent
from agents.training.devices import select_device
from station_gym import Field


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
        if observations.shape[1:] != (len(Field) + 2 * (masks.shape[1] - 1),):
            raise ValueError(f"observations {observations.shape} do not match masks {masks.shape}")
        model, policy_indices = self.model, None
        arrays = (observations, masks.astype(np.int8), self.rng.random(len(masks), np.float32))
        rows, mask_rows, uniforms = (torch.from_numpy(a[None]).to(self.device) for a in arrays)
        if not model.shared:
            policy_indices = rows[0, :, Field.SLOT].long()
            if policy_indices.max() >= model.n_policies:
                raise ValueError(
                    f"these per-client policies were trained for {model.n_policies} clients, "
                    "and the env has more; a shared policy takes any number"
                )
        inputs = model.group_by_policy(model.prepare_inputs(rows, mask_rows))
        actions, log_probs = model.sample_actions(
            inputs, model.group_by_policy(uniforms), policy_indices
        )
        if log_probs.isnan().any():
            raise make_nan_error(model.actor)
        return actions.ravel().cpu().numpy()
