"""Allocate your own users to your own servers."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from agents.cli.file_options import add_file_arguments, check_output_path, get_file_options
from agents.cli.values import parse_agent

if TYPE_CHECKING:
    import numpy as np

    from agents.protocols import Agent, BoundedAllocation
    from eua_gym import Instance

DEFAULT_AGENT = "serve-most"
DEFAULT_REWARD_AGENT = "search"  # The default with --utilization-weight.
TABLE_SUFFIXES = (".csv", ".xlsx", ".geojson")
MAP_SUFFIXES = (".png", ".svg", ".pdf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--servers", type=Path, required=True, help="a CSV or xlsx file")
    parser.add_argument("--users", type=Path, required=True, help="a CSV or xlsx file")
    parser.add_argument(
        "--out", type=Path, required=True, help="the allocation, as .csv, .xlsx or .geojson"
    )
    parser.add_argument(
        "--servers-out", type=Path, help="also write each server's load, in the same formats"
    )
    parser.add_argument("--map", type=Path, help="also draw a map, as .png, .svg or .pdf")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    parser.add_argument(
        "--previous", type=Path, help="an earlier allocation, from which few users should move"
    )
    parser.add_argument(
        "--agent",
        help="a name, a checkpoint or module:object, with options after commas "
        "(default: the most users, then the fewest moves, then the least rent)",
    )
    parser.add_argument(
        "--utilization-weight", type=float, help="maximize the paper's reward at this weight"
    )
    add_file_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    _check_output_paths(args)

    from agents.cli.allocation_summary import summarize_allocation
    from eua_gym.io import read_tables, reports

    tables = read_tables(args.servers, args.users, **get_file_options(args))
    reports.check_output_path(tables, args.out, reports.ALLOCATION_HEADER)
    if args.servers_out:
        reports.check_output_path(tables, args.servers_out, reports.get_server_header(tables))
    instance = tables.instance()
    previous = tables.read_previous(args.previous) if args.previous else None

    default_agent = DEFAULT_AGENT if args.utilization_weight is None else DEFAULT_REWARD_AGENT
    agent_name = args.agent or default_agent
    agent = _load_agent(agent_name, args.utilization_weight)
    allocation, solution = _run_agent(agent, instance, previous)
    # Summarizing checks the allocation, so it precedes the writing.
    summary = summarize_allocation(
        instance,
        allocation,
        agent_name=agent_name,
        solution=solution,
        previous=previous,
        utilization_weight=args.utilization_weight,
        tables=tables,
        output_paths=[path for path in (args.out, args.servers_out, args.map) if path],
    )

    if args.servers_out:
        tables.write_server_report(args.servers_out, allocation)
    tables.write_allocation(args.out, allocation)
    if args.map:
        from eua_gym.rendering import save_map

        save_map(args.map, instance, allocation)
    print(summary.format_json() if args.json else summary.format_text())


def _check_output_paths(args: argparse.Namespace) -> None:
    input_paths = [args.servers, args.users]
    check_output_path("--out", args.out, TABLE_SUFFIXES, input_paths)
    if args.servers_out:
        other_paths = [*input_paths, args.out, args.previous]
        check_output_path("--servers-out", args.servers_out, TABLE_SUFFIXES, other_paths)
    if args.map:
        check_output_path("--map", args.map, MAP_SUFFIXES, input_paths)


def _load_agent(specification: str, utilization_weight: float | None) -> Agent:
    from agents.protocols import Agent, Optimizer
    from agents.registry import load
    from eua_gym import UtilizationObjective

    source, options = parse_agent(specification)
    agent = load(source, **options)
    if not isinstance(agent, Agent):
        raise ValueError(f"{source} has no allocate(instance), so it cannot allocate users")
    if utilization_weight is not None and isinstance(agent, Optimizer):
        return agent.adapt_to_objective(UtilizationObjective(utilization_weight), is_explicit=False)
    return agent


def _run_agent(
    agent: Agent, instance: Instance, previous: np.ndarray | None
) -> tuple[np.ndarray, BoundedAllocation | None]:
    """Return the (n_users,) allocation and, if the agent is a solver, its solution."""
    import numpy as np

    from agents.protocols import Solver
    from agents.solvers.serve_most import MoveMinimizer

    solution: BoundedAllocation
    if previous is not None:
        if not (isinstance(agent, MoveMinimizer) and agent.minimizes_moves):
            raise ValueError(
                "--previous requires the default agent: drop --agent and --utilization-weight"
            )
        solution = agent.solve(instance, previous)
    elif isinstance(agent, Solver):
        solution = agent.solve(instance)
    else:
        return np.asarray(agent.allocate(instance)), None
    return solution.allocation, solution
