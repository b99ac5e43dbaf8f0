"""Finds an agent by name, by checkpoint, or as module:object."""

import inspect
import os
import pkgutil
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from agents.shipped import SHIPPED, get_checkpoint_path
from edgegym.user_code import import_object, is_import_path

HEURISTICS = ("random", "greedy", "mcf", "droeua", "nearest")
ONLINE_HEURISTICS = (
    *HEURISTICS,
    *("nearest-active", "longest-dwell", "least-loaded", "duration-match"),
)
SCHEDULERS = (
    *("no-reallocation", "preemptive", "classified"),
    *("cpr-constant", "cpr-logarithmic", "cpr-linear"),
)
# The class of each built-in agent, by problem. A class with a `name` parameter gets the name.
AGENT_CLASSES = {
    "static": {
        **dict.fromkeys(HEURISTICS, "agents.solvers.heuristics:HeuristicAgent"),
        "ga": "agents.solvers.genetic:GeneticAgent",
        "optimal": "agents.solvers.optimal:MILPAgent",
        "search": "agents.solvers.search:SimulatedAnnealingAgent",
        "serve-most": "agents.solvers.serve_most:ServeMostAgent",
    },
    "online": {
        **dict.fromkeys(ONLINE_HEURISTICS, "agents.online.heuristics:OnlineHeuristicAgent"),
        **dict.fromkeys(("hindsight", "upper-bound"), "agents.online.hindsight:HindsightSolver"),
    },
    "station": {
        **dict.fromkeys(
            ("deadline", "always", "random-station", "random"),
            "agents.station.scripted:ScriptedAgent",
        ),
        **dict.fromkeys(SCHEDULERS, "agents.station.schedulers:Scheduler"),
    },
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
NAMES = (*dict.fromkeys(name for names in AGENT_CLASSES.values() for name in names), *SHIPPED)


def load(source: str | os.PathLike, **options: Any) -> Any:
    """Return an agent.

    Args:
        source: A name in NAMES, a checkpoint file, a run directory, your own "module:object", or
            "sb3:ALGORITHM:path" for a saved Stable-Baselines3 model, whose file can run code.
        options: The agent's options. A checkpoint of your own network requires `policy`, its class.
    """
    return load_for_problem(source, None, {}, options)


def load_for_problem(
    source: Any, problem: str | None, context: Mapping[str, Any], options: Mapping[str, Any]
) -> Any:
    """Load an agent for a key of AGENT_CLASSES, with the options in context that it accepts.

    A source that is already an agent is returned as it is.
    """
    if not isinstance(source, str | os.PathLike):
        if options:
            raise ValueError(f"options {dict(options)} cannot be applied to the object {source!r}")
        return source
    factory = _find_factory(source, problem)
    parameters = inspect.signature(factory).parameters
    accepted = {name: value for name, value in context.items() if name in parameters}
    if options.keys() & {"objective", "utilization_weight"}:  # These two exclude each other.
        accepted.pop("objective", None)
        if not isinstance(options.get("objective"), str):
            accepted.pop("utilization_weight", None)
    try:
        inspect.signature(factory).bind(**accepted | dict(options))
    except TypeError as error:
        problem = "it cannot optimize an objective" if "'objective'" in str(error) else str(error)
        names = ", ".join(parameters) or "none"
        raise ValueError(f"{source}: {problem}; its options are: {names}") from None
    return factory(**accepted | dict(options))


def _find_factory(source: str | os.PathLike, problem: str | None) -> Callable[..., Any]:
    for classes in (AGENT_CLASSES.get(problem or "", {}), *AGENT_CLASSES.values()):
        if source in classes:
            agent_class = pkgutil.resolve_name(classes[str(source)])
            takes_name = "name" in inspect.signature(agent_class).parameters
            return partial(agent_class, source) if takes_name else agent_class
    if source in SHIPPED or Path(source).exists():
        return _read_checkpoint_factory(get_checkpoint_path(source))
    if str(source).startswith("sb3:"):
        from agents.adapter import load_sb3_agent

        return partial(load_sb3_agent, str(source))
    if is_import_path(source):
        value = import_object(str(source))
        return value if inspect.isclass(value) else lambda: value
    raise ValueError(
        f"{os.fspath(source)!r} is neither an agent's name ({', '.join(NAMES)}), an existing "
        "checkpoint or run directory, nor module:object"
    )


def _read_checkpoint_factory(path: Path) -> Callable[..., Any]:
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
