"""The checkpoint format: tensors and a JSON header in one safetensors file. It holds no code."""

import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

import safetensors
import safetensors.torch
import torch

from agents.shipped import get_checkpoint_path
from agents.training.migrations import (
    add_missing_settings,
    migrate_from_format_1,
    migrate_from_format_2,
)
from edgegym.files import write_atomically

FORMAT_VERSION = 3
Tensors = dict[str, torch.Tensor]


class CheckpointError(ValueError):
    """A file is not a complete edgegym checkpoint."""


class MetricSum(TypedDict):
    """A training metric, summed over step_count steps."""

    total: float
    step_count: int


@dataclass
class Checkpoint:
    """A model's weights, with the settings and the state of the run that trained it."""

    kind: str  # a key of TRAINABLE_AGENTS, or "policy" for a user's network
    config: dict[str, Any]  # the run's settings; "model" describes the network
    step: int
    weights: Tensors
    # Only a run's last checkpoint has the rest, which resuming needs.
    optimizer: Tensors = field(default_factory=dict)
    learner: Tensors = field(default_factory=dict)
    history: list[dict[str, float]] = field(default_factory=list)
    # The training metrics since the last row of history. Formats 1 and 2 do not have them.
    pending_sums: dict[str, MetricSum] = field(default_factory=dict)

    def save(self, path: str | Path) -> None:
        groups = {"weights": self.weights, "optimizer": self.optimizer, "learner": self.learner}
        tensors = {
            f"{group}/{name}": tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
            for group, group_tensors in groups.items()
            for name, tensor in group_tensors.items()
        }
        fields = {
            "version": FORMAT_VERSION,
            "kind": self.kind,
            "config": self.config,
            "step": self.step,
            "history": self.history,
        }
        if self.pending_sums:
            fields["pending_sums"] = self.pending_sums
        header = json.dumps(fields)
        metadata = {"edgegym": header, "crc32": _compute_checksum(header, tensors)}
        write_atomically(path, safetensors.torch.save(tensors, metadata))

    @classmethod
    def read(cls, path: str | Path) -> Checkpoint:
        """Open a checkpoint file, or the best checkpoint in a run directory."""
        path = get_checkpoint_path(Path(path))
        if not path.is_file():
            raise FileNotFoundError(f"there is no checkpoint at {path}")
        try:
            with safetensors.safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                names = file.keys()
                tensors = {name: file.get_tensor(name).clone() for name in names}
            header = json.loads(metadata["edgegym"])
            version = header.pop("version")
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise CheckpointError(
                f"{path} is truncated or is not an edgegym checkpoint ({error})"
            ) from None
        if version not in range(1, FORMAT_VERSION + 1):
            raise CheckpointError(
                f"{path} has checkpoint format {version}, and this edgegym reads formats 1 to "
                f"{FORMAT_VERSION}: upgrade edgegym"
            )
        if metadata.get("crc32") != _compute_checksum(metadata["edgegym"], tensors):
            raise CheckpointError(f"{path} is damaged: its checksum does not match its content")
        checkpoint = cls(
            **header,
            weights=_select_group(tensors, "weights"),
            optimizer=_select_group(tensors, "optimizer"),
            learner=_select_group(tensors, "learner"),
        )
        if version == 1:
            migrate_from_format_1(checkpoint)
        if version <= 2:
            migrate_from_format_2(checkpoint)
        add_missing_settings(checkpoint)
        return checkpoint

    def load_weights(self, model: torch.nn.Module, source: str) -> None:
        """Copy the weights into model. source names the checkpoint in the error."""
        try:
            model.load_state_dict(self.weights)
        except RuntimeError as error:
            raise ValueError(f"{source}: state_dict does not match the model: {error}") from None


def _select_group(tensors: Tensors, group: str) -> Tensors:
    """Return the tensors that are stored as "group/name", by name."""
    prefix = f"{group}/"
    return {
        key.removeprefix(prefix): tensor
        for key, tensor in tensors.items()
        if key.startswith(prefix)
    }


def _compute_checksum(header: str, tensors: Tensors) -> str:
    checksum = zlib.crc32(header.encode())
    for name in sorted(tensors):
        content = tensors[name].reshape(-1).view(torch.uint8).numpy()
        checksum = zlib.crc32(name.encode(), checksum)
        checksum = zlib.crc32(content.data, checksum)
    return str(checksum)


def flatten_optimizer_state(optimizer: torch.optim.Optimizer) -> Tensors:
    """Return the optimizer's tensors, with keys of the form "parameter_index.name"."""
    state = optimizer.state_dict()["state"]
    return {f"{index}.{name}": value for index in state for name, value in state[index].items()}


def load_optimizer_state(optimizer: torch.optim.Optimizer, tensors: Tensors) -> None:
    """Restore the result of flatten_optimizer_state."""
    state: dict[int, Tensors] = {}
    for key, value in tensors.items():
        index, _, name = key.partition(".")
        state.setdefault(int(index), {})[name] = value
    learning_rate = optimizer.param_groups[0]["lr"]
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    optimizer.param_groups[0]["lr"] = learning_rate  # A learner may hold this tensor.
