"""Finds an agent by name, by checkpoint, or as module:object."""

import inspect
import os
import pkgutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from agents.shipped import SHIPPED, get_checkpoint_path
from edgegym.user_code import import_object, is_import_path

SCHEDULERS = (
    "no-reallocation",
    "preemptive",
    "classified",
    "cpr-constant",
    "cpr-logarithmic",
    "cpr-linear",
)
# The class of each built-in agent that is neither trained nor an EUA heuristic. A class with a
# `name` parameter gets the name.
AGENT_CLASSES = {
    "cloud": "agents.cloud:CloudAgent",
    "marginal-gain": "agents.marginal_gain.agent:MarginalGainAgent",
    "ga": "agents.solvers.genetic:GeneticAgent",
    "optimal": "agents.solvers.optimal:MILPAgent",
    "search": "agents.solvers.search:SimulatedAnnealingAgent",
    "serve-most": "agents.solvers.serve_most:ServeMostAgent",
    "hindsight": "agents.online.hindsight:HindsightSolver",
    "upper-bound": "agents.online.bound:UpperBoundSolver",
    **dict.fromkeys(
        ("deadline", "always", "random-station"), "agents.station.scripted:ScriptedAgent"
    ),
    **dict.fromkeys(SCHEDULERS, "agents.station.schedulers:Scheduler"),
}
# The module of each trainable agent. It has PRESETS, a dict of configs whose first entry is the
# default, and build_agent(checkpoint), which returns a function from options to the agent.
TRAINABLE_AGENTS = {
    "dsam": "agents.dsam.training",
    "graph": "agents.graph.config",
    "ippo": "agents.ippo.config",
    "mlp": "agents.mlp.config",
    "online": "agents.online.config",
}
CUSTOM_POLICY_KIND = "policy"


def list_names() -> tuple[str, ...]:
    """Return the name of every built-in agent."""
    from agents.heuristics.table import HEURISTICS

    return (*HEURISTICS, *AGENT_CLASSES, *SHIPPED)


def load(source: str | os.PathLike, **options: object) -> Any:
    """Return an agent.

    Args:
        source: A name in NAMES, a checkpoint file, a run directory, your own "module:object", or
            "sb3:ALGORITHM:path" for a saved Stable-Baselines3 model, whose file can run code.
        options: The agent's options. A checkpoint of your own network requires `policy`, its class.
    """
    factory = _find_factory(source)
    signature = inspect.signature(factory)
    try:
        signature.bind(**options)
    except TypeError as error:
        has_unknown_objective = "objective" in options.keys() - signature.parameters.keys()
        problem = "it cannot optimize an objective" if has_unknown_objective else error
        names = ", ".join(signature.parameters) or "none"
        raise ValueError(f"{source}: {problem}; its options are: {names}") from None
    return factory(**options)


def _find_factory(source: str | os.PathLike) -> Callable[..., object]:
    if source in AGENT_CLASSES:
        agent_class = pkgutil.resolve_name(AGENT_CLASSES[str(source)])
        takes_name = "name" in inspect.signature(agent_class).parameters
        return partial(agent_class, source) if takes_name else agent_class
    if source not in SHIPPED and source in list_names():
        from agents.heuristics.agent import HeuristicAgent

        return partial(HeuristicAgent, str(source))
    if source in SHIPPED or Path(source).exists():
        return _read_checkpoint_factory(get_checkpoint_path(source))
    if str(source).startswith("sb3:"):
        from agents.adapter import load_sb3_agent

        return partial(load_sb3_agent, str(source))
    if is_import_path(source):
        value = import_object(str(source))
        return value if inspect.isclass(value) else lambda: value
    raise ValueError(
        f"{os.fspath(source)!r} is neither an agent's name ({', '.join(list_names())}), an "
        "existing checkpoint or run directory, nor module:object"
    )


def _read_checkpoint_factory(path: Path) -> Callable[..., object]:
    from agents.training.checkpoints import Checkpoint, CheckpointError

    if path.suffix == ".zip":
        raise CheckpointError(
            f"{path} is not an edgegym checkpoint. If it is a Stable-Baselines3 model that you "
            f"trust (loading one can run code), name it as sb3:MaskablePPO:{path}"
        )
    checkpoint = Checkpoint.read(path)
    kind = "mlp" if checkpoint.kind == CUSTOM_POLICY_KIND else checkpoint.kind
    if kind not in TRAINABLE_AGENTS:
        raise CheckpointError(f"{path} holds an agent of the unknown kind {checkpoint.kind!r}")
    return pkgutil.resolve_name(TRAINABLE_AGENTS[kind]).build_agent(checkpoint)
