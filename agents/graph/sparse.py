"""Differentiable sparse products on the coverage graph, with one stored number per pair."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from eua_gym.core.coverage import argsort_by_server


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
        nodes: np.ndarray, count: int, pair_order: Any, neighbor_indices: np.ndarray
    ) -> CSRAdjacency:
        sizes = np.bincount(nodes, minlength=count)
        offsets = sizes.cumsum() - sizes
        return CSRAdjacency(
            to_tensor(nodes),
            None if pair_order is None else to_tensor(pair_order),
            to_tensor(offsets),
            to_tensor(neighbor_indices),
        )

    by_server = argsort_by_server(servers, n_servers)
    return build_adjacency(users, n_users, None, servers), build_adjacency(
        servers, n_servers, by_server, users[by_server]
    )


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
    return functional.embedding_bag(
        own.neighbor_indices,
        messages.contiguous(),
        own.offsets,
        mode="sum",
        per_sample_weights=weights,
    )


def sddmm(own: CSRAdjacency, other: CSRAdjacency, left: Tensor, right: Tensor) -> Tensor:
    """Sampled dense-dense product: the (n_pairs,) dot products of rows of left and right."""
    if torch.is_grad_enabled():
        return _SDDMM.apply(own, other, left, right)
    block = 2**22 if left.is_cuda else 2**16
    ones = left.new_ones(left.shape[1])
    blocks = zip(own.nodes.split(block), other.nodes.split(block), strict=True)
    return torch.cat(
        [left.index_select(0, a).mul_(right.index_select(0, b)) @ ones for a, b in blocks]
    )


# Each product's gradient consists of the two products. Autograd's would sort the pairs each time.
class _SpMM(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, own: CSRAdjacency, other: CSRAdjacency, weights: Any, messages: Tensor
    ) -> Tensor:
        ctx.adjacencies = own, other
        ctx.save_for_backward(weights, messages)
        return spmm(own, other, weights, messages)

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Any, ...]:
        (own, other), (weights, messages) = ctx.adjacencies, ctx.saved_tensors
        weight_gradient = (
            None if weights is None else sddmm(own, other, output_gradient.contiguous(), messages)
        )
        return None, None, weight_gradient, spmm(other, own, weights, output_gradient)


class _SDDMM(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, own: CSRAdjacency, other: CSRAdjacency, left: Tensor, right: Tensor
    ) -> Tensor:
        ctx.adjacencies = own, other
        ctx.save_for_backward(left, right)
        return sddmm(own, other, left, right)

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Any, ...]:
        (own, other), (left, right) = ctx.adjacencies, ctx.saved_tensors
        output_gradient = output_gradient.contiguous()
        return (
            None,
            None,
            spmm(own, other, output_gradient, right),
            spmm(other, own, output_gradient, left),
        )
