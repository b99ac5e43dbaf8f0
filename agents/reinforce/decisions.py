"""Stores the decisions of a rollout, without the unused rows of the candidate observation."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from eua_gym.core.candidates import CandidateField

# These two replace "candidates": the used rows of all decisions, and their (n, K) indices.
CANDIDATE_ROWS = "candidate_rows"
CANDIDATE_INDICES = "candidate_indices"
UNUSED_ROW = 0  # The index of a row of zeros.


class _TensorBuffer:
    """Concatenates tensors. A bytearray grows in place, where torch.cat would double the memory."""

    def __init__(self) -> None:
        self.row_count = 0
        self._content = bytearray()
        self._parts: list[Tensor] = []  # On the CPU they have no rows.

    def append_rows(self, rows: Tensor) -> None:
        self.row_count += len(rows)
        if rows.is_cpu:
            self._content.extend(rows.numpy().ravel().view(np.uint8).data)
            self._parts = [rows.new_empty(0, *rows.shape[1:])]
        else:
            self._parts.append(rows)

    def to_tensor(self) -> Tensor:
        tensor = torch.cat(self._parts)
        if not self._content:
            return tensor
        return torch.frombuffer(self._content, dtype=tensor.dtype).view(-1, *tensor.shape[1:])


class DecisionRecorder:
    """Collects the decisions of num_envs envs on device."""

    def __init__(self, num_envs: int, device: torch.device) -> None:
        self.num_envs = num_envs
        self.device = device
        self._buffers: dict[str, _TensorBuffer] = defaultdict(_TensorBuffer)

    def _append_rows(self, name: str, rows: Tensor) -> None:
        self._buffers[name].append_rows(rows.to(self.device))

    def record_steps(self, steps: Mapping[str, Tensor]) -> None:
        """Add steps, each (n_steps, num_envs, ...), except where "terminated" is set."""
        fields = {name: values.flatten(0, 1) for name, values in steps.items()}
        rows = fields.pop("terminated").logical_not().nonzero()[:, 0]
        fields["action_mask"] = fields["action_mask"].view(torch.bool)
        if "candidates" in fields:
            self._record_candidates(fields.pop("candidates"), rows)
        for name, values in fields.items():
            self._append_rows(name, values.index_select(0, rows))
        self._append_rows("env_indices", rows % self.num_envs)

    def _record_candidates(self, candidates: Tensor, rows: Tensor) -> None:
        """Add those of candidates (n, K, F) that rows (n_decisions,) selects."""
        _, n_candidates, n_features = candidates.shape
        table = self._buffers[CANDIDATE_ROWS]
        if table.row_count == UNUSED_ROW:
            self._append_rows(CANDIDATE_ROWS, candidates.new_zeros(1, n_features))
        is_used = candidates[..., CandidateField.COVERS].index_select(0, rows) != 0
        decisions, positions = is_used.nonzero(as_tuple=True)
        indices = torch.full_like(is_used, UNUSED_ROW, dtype=torch.int32)
        indices[decisions, positions] = table.row_count + torch.arange(
            len(decisions), dtype=torch.int32, device=rows.device
        )
        sources = rows[decisions] * n_candidates + positions
        self._append_rows(CANDIDATE_ROWS, candidates.flatten(0, 1).index_select(0, sources))
        self._append_rows(CANDIDATE_INDICES, indices)

    def get_decisions(self) -> dict[str, Tensor]:
        """Return the recorded fields. Read the observation with select_decisions."""
        return {name: buffer.to_tensor() for name, buffer in self._buffers.items()}


def select_decisions(
    decisions: Mapping[str, Tensor], names: Iterable[str], rows: Tensor
) -> dict[str, Tensor]:
    """Return rows (n,) of the named fields of decisions, with "candidates" as (n, K, F)."""
    batch = {}
    for name in names:
        if name == "candidates":
            indices = decisions[CANDIDATE_INDICES].index_select(0, rows)
            candidates = decisions[CANDIDATE_ROWS].index_select(0, indices.ravel())
            batch[name] = candidates.unflatten(0, indices.shape)
        else:
            batch[name] = decisions[name].index_select(0, rows)
    return batch
