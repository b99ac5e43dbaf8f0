"""Differentiable sparse products on the coverage graph, with one stored number per pair."""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from eua_gym.core.coverage import argsort_by_server

# The pairs per block of sddmm, which bounds the memory of its gathered rows.
CPU_BLOCK_SIZE = 2**16
CUDA_BLOCK_SIZE = 2**22
SUM_MODE = 0  # Of torch.embedding_bag.


class CSRAdjacency(NamedTuple):
    """The pairs grouped by the nodes of one side: the users, or the servers."""

    nodes: Tensor  # (n_pairs,) this side's node of each pair
    pair_order: Tensor | None  # (n_pairs,) the pairs, node by node; None if that is their order
    offsets: Tensor  # (n_nodes,) where each node's group starts
    neighbor_indices: Tensor  # (n_pairs,) the other side's node, in grouped order


def build_adjacencies(
    users: np.ndarray, servers: np.ndarray, n_users: int, n_servers: int, device: torch.device
) -> tuple[CSRAdjacency, CSRAdjacency]:
    """Return both sides' adjacencies from each pair's user (ascending) and server, (n_pairs,)."""

    def to_tensor(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(device)

    def build_adjacency(
        nodes: np.ndarray,
        node_count: int,
        pair_order: np.ndarray | None,
        neighbor_indices: np.ndarray,
    ) -> CSRAdjacency:
        degrees = np.bincount(nodes, minlength=node_count)
        return CSRAdjacency(
            nodes=to_tensor(nodes),
            pair_order=None if pair_order is None else to_tensor(pair_order),
            offsets=to_tensor(degrees.cumsum() - degrees),
            neighbor_indices=to_tensor(neighbor_indices),
        )

    server_order = argsort_by_server(servers, n_servers)
    by_user = build_adjacency(users, n_users, None, servers)
    by_server = build_adjacency(servers, n_servers, server_order, users[server_order])
    return by_user, by_server


def spmm(
    own: CSRAdjacency, other: CSRAdjacency, weights: Tensor | None, messages: Tensor
) -> Tensor:
    """Sparse-dense product: the (n_own, width) sums of weight × message over each node's pairs.

    weights is (n_pairs,), or None for ones; messages is (n_other, width).
    """
    if torch.is_grad_enabled():
        return _SpMM.apply(own, other, weights, messages)
    if weights is not None and own.pair_order is not None:
        weights = weights.index_select(0, own.pair_order)
    # functional.embedding_bag checks its arguments for longer than a small graph's product takes.
    return torch.embedding_bag(
        messages.contiguous(),
        own.neighbor_indices,
        own.offsets,
        mode=SUM_MODE,
        per_sample_weights=weights,
    )[0]


def _compute_dot_products(
    left: Tensor, left_rows: Tensor, right: Tensor, right_rows: Tensor
) -> Tensor:
    """Return the (n,) dot products of left[left_rows] and right[right_rows], both (n, width)."""
    products = left.index_select(0, left_rows).mul_(right.index_select(0, right_rows))
    return products.mv(left.new_ones(left.shape[1]))


def sddmm(own: CSRAdjacency, other: CSRAdjacency, left: Tensor, right: Tensor) -> Tensor:
    """Sampled dense-dense product: the (n_pairs,) dot products of rows of left and right.

    left is (n_own, width), and right is (n_other, width).
    """
    if torch.is_grad_enabled():
        return _SDDMM.apply(own, other, left, right)
    block_size = CUDA_BLOCK_SIZE if left.is_cuda else CPU_BLOCK_SIZE
    if len(own.nodes) <= block_size:
        return _compute_dot_products(left, own.nodes, right, other.nodes)
    blocks = zip(own.nodes.split(block_size), other.nodes.split(block_size), strict=True)
    return torch.cat(
        [
            _compute_dot_products(left, own_nodes, right, other_nodes)
            for own_nodes, other_nodes in blocks
        ]
    )


class _ProductContext(Protocol):
    """The autograd context of both products."""

    own: CSRAdjacency
    other: CSRAdjacency
    saved_tensors: tuple[Tensor, Tensor]

    def save_for_backward(self, *tensors: Tensor | None) -> None: ...


# Each product's gradient consists of the two products. Autograd's would sort the pairs each time.
class _SpMM(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _ProductContext,
        own: CSRAdjacency,
        other: CSRAdjacency,
        weights: Tensor | None,
        messages: Tensor,
    ) -> Tensor:
        ctx.own = own
        ctx.other = other
        ctx.save_for_backward(weights, messages)
        return spmm(own, other, weights, messages)

    @staticmethod
    def backward(ctx: _ProductContext, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        weights, messages = ctx.saved_tensors
        weight_gradient = None
        if weights is not None:
            weight_gradient = sddmm(ctx.own, ctx.other, output_gradient.contiguous(), messages)
        message_gradient = spmm(ctx.other, ctx.own, weights, output_gradient)
        return None, None, weight_gradient, message_gradient


class _SDDMM(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _ProductContext, own: CSRAdjacency, other: CSRAdjacency, left: Tensor, right: Tensor
    ) -> Tensor:
        ctx.own = own
        ctx.other = other
        ctx.save_for_backward(left, right)
        return sddmm(own, other, left, right)

    @staticmethod
    def backward(ctx: _ProductContext, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        left, right = ctx.saved_tensors
        output_gradient = output_gradient.contiguous()
        left_gradient = spmm(ctx.own, ctx.other, output_gradient, right)
        right_gradient = spmm(ctx.other, ctx.own, output_gradient, left)
        return None, None, left_gradient, right_gradient
