"""DSAM's decoder as a MaskablePPO policy."""

from typing import Any

import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from agents.dsam.decoder import Decoder, compute_glimpse, compute_pointer_logits
from agents.dsam.inputs import scale_features
from agents.dsam.model import DSAMModelConfig

CLOUD_LOGIT = -1e4  # As in the paper, the cloud is chosen only if no server is legal.


class _ScaledFeatures(BaseFeaturesExtractor):
    """Flattens an observation to user, servers and mask, scaled as DSAM's inputs are."""

    def __init__(self, observation_space: spaces.Dict, config: DSAMModelConfig) -> None:
        shape = (
            observation_space["servers"].shape if "servers" in observation_space.spaces else None
        )
        if shape is None or shape[1] != 8:
            raise ValueError('DSAMPolicy requires observation="servers" and four resources')
        n_servers = shape[0]
        super().__init__(observation_space, 6 + 9 * n_servers)
        self.user_units: Tensor
        self.server_units: Tensor
        for name, units in zip(("user_units", "server_units"), config.get_units(), strict=True):
            self.register_buffer(name, torch.tensor(units, dtype=torch.float32))

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        user, servers = observations["user"].clone(), observations["servers"].transpose(1, 2)
        servers = servers.clone(memory_format=torch.contiguous_format)
        center = servers[:, :2].mean(dim=2)
        user[:, :2] -= center
        servers[:, :2] -= center[..., None]
        scaled = (
            scale_features(user, self.user_units),
            scale_features(servers, self.server_units[:, None]).flatten(1),
        )
        return torch.cat([*scaled, observations["action_mask"][:, :-1]], dim=1)


class _ActorCritic(nn.Module):
    """The actor's latent vector is already the logits."""

    def __init__(self, n_servers: int, config: DSAMModelConfig) -> None:
        super().__init__()
        self.n_servers, self.latent_dim_pi, self.latent_dim_vf = n_servers, n_servers + 1, 64
        # A step shows one user, so this is the paper's linear encoder.
        self.encoder = nn.Linear(6, config.user_width)
        self.decoder = Decoder(config.user_width, config.width, config.temperature, config.alpha)
        self.critic = nn.Sequential(
            nn.Linear(4 + 5 * n_servers, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU()
        )

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.forward_actor(features), self.forward_critic(features)

    def forward_actor(self, features: Tensor) -> Tensor:
        user, servers, legal = features.split([6, 8 * self.n_servers, self.n_servers], dim=1)
        servers = servers.reshape(-1, 8, self.n_servers).contiguous()
        glimpses = compute_glimpse(self.decoder.compute_queries(self.encoder(user)), servers)
        rows, columns = legal.nonzero(as_tuple=True)
        scores = compute_pointer_logits(
            self.decoder.fold_weights(), glimpses.index_select(0, rows), servers[rows, :, columns]
        )
        logits = features.new_full((len(features), self.n_servers + 1), CLOUD_LOGIT)
        return logits.index_put((rows, columns), scores)

    def forward_critic(self, features: Tensor) -> Tensor:
        dynamic_features = features[:, 6 + 3 * self.n_servers : 6 + 8 * self.n_servers]
        return self.critic(torch.cat([features[:, 2:6], dynamic_features - 0.7], dim=1))


class DSAMPolicy(MaskableActorCriticPolicy):
    """DSAM's decoder for MaskablePPO(DSAMPolicy, env). It scales the observations itself.

    Args:
        args: The positional arguments of MaskableActorCriticPolicy.
        kwargs: Its keyword arguments.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.config = DSAMModelConfig()
        kwargs["features_extractor_class"] = _ScaledFeatures
        kwargs["features_extractor_kwargs"] = {"config": self.config}
        kwargs["ortho_init"] = False
        super().__init__(*args, **kwargs)
        self.action_net = nn.Identity()
        learning_rate = self.optimizer.param_groups[0]["lr"]
        self.optimizer = torch.optim.Adam(self.parameters(), learning_rate, **self.optimizer_kwargs)

    def _build_mlp_extractor(self) -> None:
        self.mlp_extractor = _ActorCritic(int(self.action_space.n) - 1, self.config)  # type: ignore[attr-defined, assignment]
