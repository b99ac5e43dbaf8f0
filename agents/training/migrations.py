"""Converts checkpoints of earlier formats to the current one, in memory."""

from typing import Any, Protocol

import torch

_STATIC_CONTEXT_SIZE = 8  # In format 2. The online envs had 12.
# The graph policy's layer names in format 1, and from format 2 on.
_GRAPH_PREFIXES = {
    "planner.embed.": "encoder.input_layer.",
    "planner.speak.": "encoder.message_layer.",
    "planner.listen.": "encoder.update_mlp.",
    "planner.conclude.": "encoder.readout.",
    "planner.prefer.": "encoder.logit_bias_head.",
    "first.": "input_layer.",
    "second.": "hidden_layer.",
}


class _Checkpoint(Protocol):
    kind: str
    config: dict[str, Any]
    weights: dict[str, torch.Tensor]
    learner: dict[str, torch.Tensor]


def migrate_from_format_1(checkpoint: _Checkpoint) -> None:
    """Update a Checkpoint in place. The optimizer's parameter order is unchanged."""
    checkpoint.config["env_options"] = {}
    if checkpoint.kind in ("dsam", "graph"):
        checkpoint.config |= {"generator": None, "objective": None}
    if checkpoint.kind == "graph":
        checkpoint.config |= {"feature_version": 1, "generator_version": 1}
        for old, new in _GRAPH_PREFIXES.items():
            for key in [key for key in checkpoint.weights if key.startswith(old)]:
                checkpoint.weights[new + key.removeprefix(old)] = checkpoint.weights.pop(key)
    if checkpoint.kind == "ippo":
        checkpoint.config |= {"feature_version": 1, "policy": None}
        _split_station_records(checkpoint.learner)


def migrate_from_format_2(checkpoint: _Checkpoint) -> None:
    """Update a Checkpoint in place. Format 2 had objective_type for a module's objective."""
    config = checkpoint.config
    if "objective_type" not in config:
        return
    objective_type = config.pop("objective_type")
    if objective_type == "function":
        config |= {"observes_objective": False, "objective_class": None, "hides_server_costs": True}
    elif objective_type != "default":
        config |= {"objective_class": objective_type, "objective_fields": config["objective"]}
    elif config["shapes"].get("context") == [_STATIC_CONTEXT_SIZE]:
        weight = config["utilization_weight"]
        fields = {"utilization_weight": 0.5 if weight is None else weight}
        config |= {"objective_class": "UtilizationObjective", "objective_fields": fields}


def add_missing_settings(checkpoint: _Checkpoint) -> None:
    """Update a Checkpoint in place with the values that it was trained with, in any format."""
    config = checkpoint.config
    if "shapes" in config:
        shape = config["shapes"].get("candidates")
        config.setdefault("candidate_columns", shape[-1] if shape else None)
        config.setdefault("balance", False)
        config.setdefault("discount_durations", None)
    if "baseline" in config or checkpoint.kind == "ippo":
        config.setdefault("problem_pool", None)
    if checkpoint.kind == "online":
        config.setdefault("generator_version", 1)


def _split_station_records(state: dict[str, torch.Tensor]) -> None:
    """Format 1 stored raw bytes: a client was a record of 8 int64 and then 6 float64 fields."""
    dtypes = {"logs": torch.float64, "observations": torch.float32, "masks": torch.int8}
    for key in [key for key in state if "." in key]:
        index, _, name = key.partition(".")
        content = state.pop(key)
        if name == "slots":
            records = content.view(torch.int64).unflatten(1, (-1, 14))
            state[f"{index}.client_integers"] = records[..., :8].contiguous()
            state[f"{index}.client_floats"] = records[..., 8:].contiguous().view(torch.float64)
        else:
            values = content.view(dtypes.get(name, torch.int64))
            state[key] = values.unflatten(1, (-1, 10)) if name == "logs" else values
