"""Train one of our agents, or your own network."""

import argparse
import pkgutil
from dataclasses import fields, replace
from typing import Any

from agents.cli.values import parse_options, parse_value
from agents.envs import STATION_IDS
from agents.registry import TRAINABLE_AGENTS
from edgegym.user_code import is_import_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = ", ".join(TRAINABLE_AGENTS)
    parser.add_argument("agent", help=f"{names}, or module:Class; add --help for its options")
    parser.add_argument("--preset", help="for dsam: quick (the default), paper or gpu")
    parser.add_argument(
        "options", nargs=argparse.REMAINDER, help="also --set NAME=VALUE, an env option"
    )


def parse_config(args: argparse.Namespace) -> Any:
    """Return the RunConfig that the arguments describe."""
    import tyro

    parser = argparse.ArgumentParser(prog="edgegym train", add_help=False, allow_abbrev=False)
    parser.add_argument("--preset", default=args.preset)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--env")
    own, flags = parser.parse_known_args(args.options)
    kind, options = args.agent, parse_options(own.set)
    if is_import_path(kind):
        options["policy"] = parse_value("policy", kind)
        kind = "ippo" if own.env in STATION_IDS else "mlp"
    if kind not in TRAINABLE_AGENTS:
        raise ValueError(
            f"agent must be {', '.join(TRAINABLE_AGENTS)} or module:Class, got {kind!r}"
        )
    if own.env and not (kind == "ippo" and own.env in STATION_IDS):
        flags += ["--env", own.env]
    presets = pkgutil.resolve_name(TRAINABLE_AGENTS[kind]).PRESETS
    if own.preset not in (None, *presets):
        raise ValueError(f"{kind} has the presets {', '.join(presets)}, not {own.preset!r}")
    default = presets[own.preset or next(iter(presets))]

    names = {field.name for field in fields(default)} & options.keys()
    for name in names:
        if any(flag.partition("=")[0].replace("-", "_") == f"__{name}" for flag in flags):
            raise ValueError(f"{name} is given both as a flag and with --set")
    config = tyro.cli(type(default), default=default, args=flags, prog=f"edgegym train {kind}")
    env_options = config.env_options | {k: v for k, v in options.items() if k not in names}
    return replace(config, env_options=env_options, **{name: options[name] for name in names})


def run_command(args: argparse.Namespace) -> None:
    from agents.training import train

    print(f"The run is in {train(parse_config(args))}")
