"""Allocate your own users to your own servers."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from agents.cli.file_options import add_file_arguments, check_output_path, get_file_options
from agents.cli.values import parse_agent
from edgegym.tables import TABLE_SUFFIXES

if TYPE_CHECKING:
    import numpy as np

    from agents.protocols import Agent, BoundedAllocation
    from eua_gym import Instance
    from eua_gym.io import Tables

DEFAULT_AGENT = "serve-most"
DEFAULT_REWARD_AGENT = "search"  # The default with --utilization-weight.
REPORT_SUFFIXES = (*TABLE_SUFFIXES, ".geojson")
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
    parser.add_argument(
        "--outages-out", type=Path, help="also write what each active server's failure would cause"
    )
    parser.add_argument("--map", type=Path, help="also draw a map, as .png, .svg or .pdf")
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    parser.add_argument(
        "--previous", type=Path, help="an earlier allocation, whose users keep their service"
    )
    parser.add_argument(
        "--max-load",
        type=float,
        default=1.0,
        help="the usable fraction of every capacity, above 0 and at most 1 (default: 1)",
    )
    parser.add_argument(
        "--agent",
        help="a name, a checkpoint or module:object, with options after commas "
        "(default: the most users, then the fewest moves, then the least rent)",
    )
    parser.add_argument(
        "--utilization-weight", type=float, help="maximize the paper's reward at this weight"
    )
    add_file_arguments(parser, "users")


def run_command(args: argparse.Namespace) -> None:
    _check_arguments(args)

    from agents.cli.allocation_summary import summarize_allocation
    from eua_gym.io import read_tables

    tables = read_tables(args.servers, args.users, max_load=args.max_load, **get_file_options(args))
    _check_existing_outputs(args, tables)
    instance = tables.instance()
    default_agent = DEFAULT_AGENT if args.utilization_weight is None else DEFAULT_REWARD_AGENT
    agent_name = args.agent or default_agent
    agent = _load_agent(agent_name, args.utilization_weight)
    _check_agent(agent, agent_name, instance, has_previous=args.previous is not None)
    previous = tables.match_previous(args.previous) if args.previous else None

    allocation, solution = _run_agent(agent, instance, previous.servers if previous else None)
    outages = None
    if args.outages_out:
        from agents.planning.outages import simulate_outages

        outages = simulate_outages(instance, allocation)
    # Summarizing checks the allocation, so it precedes the writing.
    summary = summarize_allocation(
        instance,
        allocation,
        agent_name=agent_name,
        solution=solution,
        previous=previous,
        outages=outages,
        utilization_weight=args.utilization_weight,
        tables=tables,
        output_paths=[
            path for path in (args.out, args.servers_out, args.outages_out, args.map) if path
        ],
    )

    if args.servers_out:
        tables.write_server_report(args.servers_out, allocation)
    if outages is not None:
        tables.write_outage_report(args.outages_out, outages)
    tables.write_allocation(args.out, allocation)
    if args.map:
        tables.save_map(args.map, allocation)
    print(summary.format_json() if args.json else summary.format_text())


def _check_arguments(args: argparse.Namespace) -> None:
    if not 0 < args.max_load <= 1:
        raise ValueError(
            f"--max-load must be above 0 and at most 1, such as 0.8 for 80%; got {args.max_load:g}"
        )
    used_paths = [args.servers, args.users]
    check_output_path("--out", args.out, REPORT_SUFFIXES, used_paths)
    used_paths += [args.out, args.previous]
    for flag, path, suffixes in (
        ("--servers-out", args.servers_out, REPORT_SUFFIXES),
        ("--outages-out", args.outages_out, REPORT_SUFFIXES),
        ("--map", args.map, MAP_SUFFIXES),
    ):
        if path:
            check_output_path(flag, path, suffixes, used_paths)
            used_paths.append(path)


def _check_existing_outputs(args: argparse.Namespace, tables: Tables) -> None:
    from eua_gym.io import reports

    reports.check_output_path(tables, args.out, reports.ALLOCATION_HEADER)
    if args.servers_out:
        reports.check_output_path(tables, args.servers_out, reports.get_server_header(tables))
    if args.outages_out:
        reports.check_output_path(tables, args.outages_out, reports.OUTAGE_HEADER)


def _check_agent(agent: Agent, name: str, instance: Instance, has_previous: bool) -> None:
    """Raise ValueError if the agent would ignore --previous, or a built-in one the priorities."""
    from agents.protocols import Optimizer, Solver
    from agents.solvers.serve_most import MoveMinimizer

    if has_previous and not (isinstance(agent, MoveMinimizer) and agent.minimizes_moves):
        raise ValueError(
            "--previous requires the default agent: drop --agent and --utilization-weight"
        )
    priorities = instance.planning_limits.priorities
    if priorities is None or priorities.min() == priorities.max():
        return
    from agents.players.base import is_built_in

    is_lexicographic = isinstance(agent, Optimizer) and agent.objective is None
    if is_built_in(agent) and not (is_lexicographic and isinstance(agent, Solver)):
        raise ValueError(
            f"{name} cannot follow the users' priority column. Use the default agent or "
            "--agent optimal, or skip the column with --column priority=ignore"
        )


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
        assert isinstance(agent, MoveMinimizer)
        solution = agent.solve(instance, previous)
    elif isinstance(agent, Solver):
        solution = agent.solve(instance)
    else:
        return np.asarray(agent.allocate(instance)), None
    return solution.allocation, solution
