"""Agents, trainers and evaluation. Each part, torch included, is imported on first use."""

import pkgutil
from typing import Any

from agents.protocols import Agent, StationAgent
from agents.registry import list_names, load

__all__ = [
    "NAMES",
    "Agent",
    "StationAgent",
    "as_agent",
    "evaluate",
    "load",
    "plot_learning_curves",
    "run_episode",
    "train_policy",
]

_LAZY_ATTRIBUTES = {
    "as_agent": "agents.adapter",
    "evaluate": "agents.evaluation.sweep",
    "plot_learning_curves": "agents.curves",
    "run_episode": "agents.episodes",
    "train_policy": "agents.custom_training",
}


def __getattr__(name: str) -> Any:
    if name == "NAMES":
        return list_names()
    if name not in _LAZY_ATTRIBUTES:
        raise AttributeError(f"module 'agents' has no attribute {name!r}")
    return pkgutil.resolve_name(f"{_LAZY_ATTRIBUTES[name]}:{name}")
