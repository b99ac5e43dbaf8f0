"""DSAM's decoder as a MaskablePPO policy."""

from typing import Any

import torch
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from agents.dsam.decoder import Decoder, compute_glimpse, compute_pointer_logits
from agents.dsam.inputs import (
    N_RESOURCES,
    N_SERVER_FEATURES,
    N_USER_FEATURES,
    RESIDUAL_OFFSET,
    scale_features,
)
from agents.dsam.model import DSAMModelConfig
from eua_gym.core.instance import DEMAND_OFFSET

CLOUD_LOGIT = -1e4  # As in the paper, the cloud is chosen only if no server is legal.
CRITIC_HIDDEN_WIDTH = 128
CRITIC_OUTPUT_WIDTH = 64
# The server features that change in an episode: the residual capacities and the active flag.
N_DYNAMIC_FEATURES = N_SERVER_FEATURES - RESIDUAL_OFFSET
DYNAMIC_FEATURE_CENTER = 0.7  # Subtracted from them in the critic's input.


class _ScaledFeatures(BaseFeaturesExtractor):
    """Flattens an observation to user, servers and mask, scaled as DSAM's inputs are."""

    user_units: Tensor
    server_units: Tensor

    def __init__(self, observation_space: spaces.Dict, config: DSAMModelConfig) -> None:
        server_space = observation_space.spaces.get("servers")
        shape = None if server_space is None else server_space.shape
        if shape is None or shape[1] != N_SERVER_FEATURES:
            raise ValueError('DSAMPolicy requires observation="servers" and four resources')
        n_servers = shape[0]
        super().__init__(observation_space, N_USER_FEATURES + (N_SERVER_FEATURES + 1) * n_servers)
        user_units, server_units = config.get_units()
        self.register_buffer("user_units", torch.tensor(user_units, dtype=torch.float32))
        self.register_buffer("server_units", torch.tensor(server_units, dtype=torch.float32))

    def forward(self, observations: dict[str, Tensor]) -> Tensor:
        user = observations["user"].clone()
        servers = observations["servers"].transpose(1, 2)
        servers = servers.clone(memory_format=torch.contiguous_format)
        center = servers[:, :2].mean(dim=2)
        user[:, :2] -= center
        servers[:, :2] -= center[..., None]
        scaled_user = scale_features(user, self.user_units)
        scaled_servers = scale_features(servers, self.server_units[:, None]).flatten(1)
        server_mask = observations["action_mask"][:, :-1]  # The last action is the cloud.
        return torch.cat([scaled_user, scaled_servers, server_mask], dim=1)


class _ActorCritic(nn.Module):
    """Reads the output of _ScaledFeatures. The actor's latent vector is already the logits."""

    def __init__(self, n_servers: int, config: DSAMModelConfig) -> None:
        super().__init__()
        self.n_servers = n_servers
        self.latent_dim_pi = n_servers + 1
        self.latent_dim_vf = CRITIC_OUTPUT_WIDTH
        # A step shows one user, so this is the paper's linear encoder.
        self.encoder = nn.Linear(N_USER_FEATURES, config.user_width)
        self.decoder = Decoder(config.user_width, config.width, config.temperature, config.alpha)
        self.critic = nn.Sequential(
            nn.Linear(N_RESOURCES + N_DYNAMIC_FEATURES * n_servers, CRITIC_HIDDEN_WIDTH),
            nn.ReLU(),
            nn.Linear(CRITIC_HIDDEN_WIDTH, CRITIC_OUTPUT_WIDTH),
            nn.ReLU(),
        )

    def _split_features(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the user (n, 6), the servers (n, 8, n_servers) and their mask (n, n_servers)."""
        sizes = [N_USER_FEATURES, N_SERVER_FEATURES * self.n_servers, self.n_servers]
        user, servers, mask = features.split(sizes, dim=1)
        return user, servers.reshape(-1, N_SERVER_FEATURES, self.n_servers), mask

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.forward_actor(features), self.forward_critic(features)

    def forward_actor(self, features: Tensor) -> Tensor:
        user, servers, mask = self._split_features(features)
        servers = servers.contiguous()
        glimpses = compute_glimpse(self.decoder.compute_queries(self.encoder(user)), servers)
        rows, columns = mask.nonzero(as_tuple=True)
        scores = compute_pointer_logits(
            self.decoder.fold_weights(), glimpses.index_select(0, rows), servers[rows, :, columns]
        )
        logits = features.new_full((len(features), self.n_servers + 1), CLOUD_LOGIT)
        return logits.index_put((rows, columns), scores)

    def forward_critic(self, features: Tensor) -> Tensor:
        user, servers, _ = self._split_features(features)
        demands = user[:, DEMAND_OFFSET:]
        dynamic_features = servers[:, RESIDUAL_OFFSET:].flatten(1) - DYNAMIC_FEATURE_CENTER
        return self.critic(torch.cat([demands, dynamic_features], dim=1))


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
        n_servers = int(self.action_space.n) - 1  # type: ignore[attr-defined]
        self.mlp_extractor = _ActorCritic(n_servers, self.config)  # type: ignore[assignment]
