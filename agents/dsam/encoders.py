"""DSAM's user encoders. Each maps (n_instances, n_users, 6) to (n_instances, n_users, width)."""

from torch import Tensor, nn
from torch.nn import functional

from agents.dsam.inputs import N_USER_FEATURES


class AttentionLayer(nn.Module):
    """A Transformer layer with batch normalization (Eqs. 12 to 19)."""

    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads = heads
        self.query_key_value = nn.Linear(width, 3 * width, bias=False)
        self.merge_heads = nn.Linear(width, width, bias=False)
        self.attention_norm = nn.BatchNorm1d(width)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, width)
        )
        self.feed_forward_norm = nn.BatchNorm1d(width)

    def forward(self, users: Tensor) -> Tensor:
        projected = self.query_key_value(users).unflatten(-1, (3, self.heads, -1))
        # Each is (n_instances, heads, n_users, width / heads).
        queries, keys, values = projected.permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(queries, keys, values)
        rows = users.flatten(0, 1)
        merged = self.merge_heads(attended.transpose(1, 2).reshape_as(rows))
        rows = self.attention_norm(rows + merged)
        return self.feed_forward_norm(rows + self.feed_forward(rows)).view_as(users)


class LSTMLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, width, batch_first=True)

    def forward(self, users: Tensor) -> Tensor:
        outputs, _ = self.lstm(users)
        return outputs


def build_user_encoder(
    kind: str, width: int, layers: int, heads: int, hidden: int
) -> nn.Sequential:
    encoder = nn.Sequential(nn.Linear(N_USER_FEATURES, width))
    if kind == "transformer":
        encoder.extend([AttentionLayer(width, heads, hidden) for _ in range(layers)])
    elif kind == "lstm":
        encoder.append(LSTMLayer(width))
    return encoder
