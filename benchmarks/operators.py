"""Times each custom operator against plain torch. An operator stays only while it is faster."""

from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from agents.dsam.decoder import BlockwiseTanhLayer
from agents.graph import sparse
from agents.graph.config import GraphTraining
from benchmarks.harness import print_result, run_sections, time_interleaved


def _compare(label: str, plain: Callable[[], Any], custom: Callable[[], Any]) -> None:
    slow, fast = time_interleaved({"plain": plain, "custom": custom}).values()
    print_result(label, f"{1000 * slow:.1f} ms, {1000 * fast:.1f} ms: {slow / fast:.1f} ×")


def time_blockwise_tanh() -> None:
    """forward and backward: autograd, BlockwiseTanhLayer"""
    inputs, weights, output = (
        torch.randn(shape, requires_grad=True) for shape in ((100_000, 16), (16, 256), (256,))
    )
    _compare(
        "100,000 rows, width 256",
        lambda: ((inputs @ weights).tanh() @ output).sum().backward(),
        lambda: BlockwiseTanhLayer.apply(inputs, weights, output).sum().backward(),
    )


def _scatter_messages(own: Any, other: Any, weights: Tensor | None, messages: Tensor) -> Tensor:
    rows = messages.index_select(0, other.nodes)
    rows = rows if weights is None else rows * weights[:, None]
    return rows.new_zeros(len(own.offsets), rows.shape[1]).index_add(0, own.nodes.long(), rows)


def _multiply_pairs(own: Any, other: Any, left: Tensor, right: Tensor) -> Tensor:
    return (left.index_select(0, own.nodes) * right.index_select(0, other.nodes)).sum(dim=1)


def time_sparse_products() -> None:
    """a training step of graph: autograd through index_select and index_add, manual gradients"""
    device = torch.device("cpu")
    learner = GraphTraining().resolve_defaults(device).build_learner(device)

    def step_with_autograd() -> None:
        with (
            patch.object(sparse._SpMM, "apply", _scatter_messages),
            patch.object(sparse._SDDMM, "apply", _multiply_pairs),
        ):
            learner.step(0)

    _compare("the default batch", step_with_autograd, lambda: learner.step(0))


if __name__ == "__main__":
    run_sections(__doc__, time_blockwise_tanh, time_sparse_products)
