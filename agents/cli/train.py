"""Train one of our agents, or your own network."""

import argparse
import pkgutil
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING

from agents.cli.values import parse_options, parse_value
from agents.envs import STATION_IDS
from agents.registry import TRAINABLE_AGENTS
from edgegym.user_code import is_import_path

if TYPE_CHECKING:
    from agents.training import RunConfig


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = ", ".join(TRAINABLE_AGENTS)
    parser.add_argument("agent", help=f"{names}, or module:Class; add --help for its options")
    parser.add_argument("--preset", help="for dsam: quick (the default), paper or gpu")
    parser.add_argument(
        "options", nargs=argparse.REMAINDER, help="also --set NAME=VALUE, an env option"
    )


def parse_config(args: argparse.Namespace) -> RunConfig:
    """Return the config that the arguments describe."""
    import tyro

    # These flags select the config's class and defaults. tyro parses the others.
    parser = argparse.ArgumentParser(prog="edgegym train", add_help=False, allow_abbrev=False)
    parser.add_argument("--preset", default=args.preset)
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--env")
    selection, flags = parser.parse_known_args(args.options)
    options = parse_options(selection.set)
    is_station_env = selection.env in STATION_IDS

    kind = args.agent
    if is_import_path(args.agent):
        options["policy"] = parse_value("policy", args.agent)
        kind = "ippo" if is_station_env else "mlp"
    is_env_implied = kind == "ippo" and is_station_env
    if selection.env and not is_env_implied:
        flags += ["--env", selection.env]
    preset = _get_preset(kind, selection.preset)

    field_names = {field.name for field in fields(preset)}
    field_values = {name: value for name, value in options.items() if name in field_names}
    env_options = {name: value for name, value in options.items() if name not in field_names}
    if duplicates := field_values.keys() & _parse_flag_names(flags):
        raise ValueError(f"{min(duplicates)} is given both as a flag and with --set")
    config = tyro.cli(type(preset), default=preset, args=flags, prog=f"edgegym train {kind}")
    return replace(config, env_options=config.env_options | env_options, **field_values)


def _get_preset(kind: str, preset_name: str | None) -> RunConfig:
    """Return the named preset of a trainable agent, or its first one."""
    if kind not in TRAINABLE_AGENTS:
        raise ValueError(
            f"agent must be {', '.join(TRAINABLE_AGENTS)} or module:Class, got {kind!r}"
        )
    presets = pkgutil.resolve_name(TRAINABLE_AGENTS[kind]).PRESETS
    if preset_name is None:
        return next(iter(presets.values()))
    if preset_name not in presets:
        raise ValueError(f"{kind} has the presets {', '.join(presets)}, not {preset_name!r}")
    return presets[preset_name]


def _parse_flag_names(arguments: Sequence[str]) -> set[str]:
    """Return the field that each flag sets: batch_size for --batch-size=8."""
    flags = [argument.partition("=")[0] for argument in arguments if argument.startswith("--")]
    return {flag.removeprefix("--").replace("-", "_") for flag in flags}


def run_command(args: argparse.Namespace) -> None:
    from agents.training import train

    run_directory = train(parse_config(args))
    print(f"The run is in {run_directory}")
