"""DSAM's server encoder, glimpse and pointer (Eqs. 11 and 20 to 24), folded.

A server's embedding is linear in its 8 features, so every matrix that acts on an embedding
collapses into one that acts on the features. Attention then runs over 8 numbers per server.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import FunctionCtx

from agents.dsam.inputs import N_SERVER_FEATURES

# The number of hidden activations that BlockwiseTanhLayer computes at a time.
CPU_BLOCK_SIZE = 2**18
GPU_BLOCK_SIZE = 2**26


class FoldedWeights(NamedTuple):
    context: Tensor  # (8, width) from the glimpse's mean features to the pointer's hidden layer
    server: Tensor  # (8, width) from a server's features to the same
    bias: Tensor  # (width,)
    output: Tensor  # (width,) C·v


class Decoder(nn.Module):
    def __init__(self, user_width: int, width: int, temperature: float, alpha: float) -> None:
        super().__init__()
        self.temperature = temperature
        self.alpha = alpha
        self.embed_server = nn.Linear(N_SERVER_FEATURES, width)
        self.query = nn.Linear(user_width, width, bias=False)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)
        self.point_context = nn.Linear(width, width, bias=False)
        self.point_server = nn.Linear(width, width, bias=False)
        self.point_output = nn.Linear(width, 1, bias=False)

    def compute_queries(self, users: Tensor) -> Tensor:
        """Map (..., user_width) to (..., 8). The keys' bias cancels in the softmax."""
        keys = self.key(self.embed_server.weight.T)
        return users @ (keys @ self.query.weight).T / keys.shape[1] ** 0.5

    def fold_weights(self) -> FoldedWeights:
        # A row per server feature, then a row for the bias.
        embedding = torch.cat([self.embed_server.weight.T, self.embed_server.bias[None]])
        context = self.point_context(self.alpha * self.value(embedding))
        server = self.point_server(embedding)
        output = self.temperature * self.point_output.weight[0]
        return FoldedWeights(
            context=context[:N_SERVER_FEATURES],
            server=server[:N_SERVER_FEATURES],
            bias=context[N_SERVER_FEATURES] + server[N_SERVER_FEATURES],
            output=output,
        )


def compute_glimpse(queries: Tensor, servers: Tensor) -> Tensor:
    """Return (n, 8) attended features, from queries (n, 8) and servers (n, 8, n_servers)."""
    attention = torch.bmm(queries[:, None], servers).softmax(dim=-1)
    return torch.bmm(attention, servers.transpose(1, 2))[:, 0]


def compute_pointer_logits(folded: FoldedWeights, glimpses: Tensor, candidates: Tensor) -> Tensor:
    """Return (n,) logits from each candidate's glimpse (n, 8) and its own features (n, 8)."""
    inputs = torch.cat([glimpses, candidates, torch.ones_like(glimpses[:, :1])], dim=1)
    weights = torch.cat([folded.context, folded.server, folded.bias[None]])
    return BlockwiseTanhLayer.apply(inputs, weights, folded.output)


class BlockwiseTanhLayer(torch.autograd.Function):
    """Computes tanh(inputs @ weights) @ output in blocks of rows.

    The wide hidden layer is recomputed for the gradient instead of stored: that is faster while a
    block stays in the cache, and memory no longer grows with the width.
    """

    @staticmethod
    def get_block_rows(inputs: Tensor, weights: Tensor) -> int:
        block_size = GPU_BLOCK_SIZE if inputs.is_cuda else CPU_BLOCK_SIZE
        return block_size // weights.shape[1]

    @staticmethod
    def forward(ctx: FunctionCtx, inputs: Tensor, weights: Tensor, output: Tensor) -> Tensor:
        """Return (n,) from inputs (n, n_features), weights (n_features, width), output (width,)."""
        ctx.save_for_backward(inputs, weights, output)
        blocks = inputs.split(BlockwiseTanhLayer.get_block_rows(inputs, weights))
        # tanh(x) = 2·sigmoid(2x) - 1, and torch's sigmoid is faster on a CPU.
        doubled_weights = 2 * weights
        sigmoid_sums = [(rows @ doubled_weights).sigmoid_() @ output for rows in blocks]
        return 2 * torch.cat(sigmoid_sums) - output.sum()

    @staticmethod
    def backward(ctx: FunctionCtx, result_gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        inputs, weights, output = ctx.saved_tensors  # type: ignore[attr-defined]
        block_rows = BlockwiseTanhLayer.get_block_rows(inputs, weights)
        # With s = sigmoid(2x), the derivative of tanh(x) is 4·s·(1 - s).
        doubled_weights = 2 * weights
        scaled_transpose = (4 * weights * output).T.contiguous()
        input_gradients = []
        weight_gradient = torch.zeros_like(weights)
        output_gradient = torch.zeros_like(output)
        blocks = zip(inputs.split(block_rows), result_gradient.split(block_rows), strict=True)
        for rows, row_gradients in blocks:
            hidden = (rows @ doubled_weights).sigmoid_()
            output_gradient += row_gradients @ hidden
            slope = hidden.addcmul_(hidden, hidden, value=-1)
            weight_gradient.addmm_((rows * row_gradients[:, None]).T, slope)
            input_gradients.append(slope @ scaled_transpose * row_gradients[:, None])
        return (
            torch.cat(input_gradients),
            4 * weight_gradient * output,
            2 * output_gradient - result_gradient.sum(),
        )
