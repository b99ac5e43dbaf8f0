"""Allocate your own users to your own servers."""

import argparse
import json
from pathlib import Path
from typing import Any

from agents.cli.file_options import add_file_arguments, check_output_path, get_file_options
from agents.cli.values import parse_agent

DEFAULT_AGENT = "serve-most"
TABLE_SUFFIXES, MAP_SUFFIXES = (".csv", ".xlsx", ".geojson"), (".png", ".svg", ".pdf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--servers", type=Path, required=True, help="a CSV or xlsx file")
    add("--users", type=Path, required=True, help="a CSV or xlsx file")
    add("--out", type=Path, required=True, help="the allocation, as .csv, .xlsx or .geojson")
    add("--servers-out", type=Path, help="also write each server's load, in the same formats")
    add("--map", type=Path, help="also draw a map, as .png, .svg or .pdf")
    add("--json", action="store_true", help="print the summary as JSON")
    add("--previous", type=Path, help="an earlier allocation, from which few users should move")
    add("--agent", help="a name, a checkpoint or module:object, with options after commas "
        "(default: the most users, then the fewest moves, then the least rent)")  # fmt: skip
    add("--utilization-weight", type=float, help="maximize the paper's reward at this weight")
    add_file_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    inputs = (args.servers, args.users)
    check_output_path("--out", args.out, TABLE_SUFFIXES, inputs)
    if args.servers_out:
        check_output_path(
            "--servers-out", args.servers_out, TABLE_SUFFIXES, (*inputs, args.out, args.previous)
        )
    if args.map:
        check_output_path("--map", args.map, MAP_SUFFIXES, inputs)

    from eua_gym.io import read_tables, reports

    tables = read_tables(args.servers, args.users, **get_file_options(args))
    reports.check_output_path(tables, args.out, reports.ALLOCATION_HEADER)
    if args.servers_out:
        reports.check_output_path(tables, args.servers_out, reports.get_server_header(tables))
    instance = tables.instance()
    previous = tables.read_previous(args.previous) if args.previous else None
    name = args.agent or (DEFAULT_AGENT if args.utilization_weight is None else "search")
    allocation, solution, is_lexicographic = _solve(
        name, instance, args.utilization_weight, previous
    )
    summary = {"agent": name} | _summarize(instance, allocation, args.utilization_weight, previous)
    summary |= _summarize_bounds(instance, allocation, solution, is_lexicographic)
    summary |= {"assumed": tables.defaults_applied, "not_read": tables.unread_columns}

    if args.servers_out:
        tables.write_server_report(args.servers_out, allocation)
    tables.write_allocation(args.out, allocation)
    if args.map:
        from eua_gym.rendering import save_map

        save_map(args.map, instance, allocation)
    summary["wrote"] = [str(path) for path in (args.out, args.servers_out, args.map) if path]
    print(json.dumps(summary, indent=2) if args.json else _format_summary(summary))


def _solve(name: str, instance: Any, weight: float | None, previous: Any) -> tuple[Any, Any, bool]:
    """Return the allocation, the Solution if the agent is a solver, and its kind of objective."""
    import numpy as np

    from agents.protocols import Agent, Solver
    from agents.registry import load_for_problem

    source, options = parse_agent(name)
    context = {} if weight is None else {"utilization_weight": weight}
    agent = load_for_problem(source, "static", context, options)
    if not isinstance(agent, Agent):
        raise ValueError(f"{source} has no allocate(instance), so it cannot allocate users")
    is_lexicographic = getattr(agent, "objective", "") is None
    if previous is not None and source != DEFAULT_AGENT:
        raise ValueError(
            "--previous requires the default agent: drop --agent and --utilization-weight"
        )
    if not isinstance(agent, Solver):
        return np.asarray(agent.allocate(instance)), None, is_lexicographic
    solution = agent.solve(instance, *([] if previous is None else [previous]))
    return solution.allocation, solution, is_lexicographic


def _summarize(
    instance: Any, allocation: Any, weight: float | None, previous: Any
) -> dict[str, Any]:
    import numpy as np

    from eua_gym import CLOUD, score
    from eua_gym.core.explanation import REASONS, explain_unserved

    weight = 0.5 if weight is None else weight
    result, reasons = score(instance, allocation, weight), explain_unserved(instance, allocation)
    active, costs = np.unique(allocation[allocation != CLOUD]), instance.server_costs
    has_moved = None if previous is None else (previous != CLOUD) & (allocation != previous)
    return {
        "users": instance.n_users,
        "served": reasons.count(""),
        "unserved": {reason: reasons.count(reason) for reason in REASONS},
        "servers": instance.n_servers,
        "servers_used": len(active),
        "rent": None if costs is None else float(costs[active].sum()),
        "moves": None if has_moved is None else int(has_moved.sum()),
        "utilization": result.utilization,
        "reward": result.reward,
        "utilization_weight": weight,
    }


def _summarize_bounds(
    instance: Any, allocation: Any, solution: Any, is_lexicographic: bool
) -> dict[str, Any]:
    from agents.solvers.lexicographic import LexicographicSolver
    from agents.solvers.priorities import Priorities

    if solution and is_lexicographic:
        user_bound, rent_bound = round(solution.bound * instance.n_users), solution.rent_bound
    else:
        user_bound, rent_bound, _ = LexicographicSolver(
            Priorities(instance), allocation
        ).get_bounds()
    has_costs = instance.server_costs is not None
    return {
        "served_bound": user_bound,
        "rent_bound": rent_bound if has_costs else None,
        "servers_used_bound": None if has_costs else round(rent_bound),
        "proved": solution.proved if solution else None,
    }


def _format_summary(summary: dict[str, Any]) -> str:
    served, n_users, has_costs = summary["served"], summary["users"], summary["rent"] is not None
    reasons = ", ".join(
        f"{count:,} {reason}" for reason, count in summary["unserved"].items() if count
    )
    bound = f"{summary['rent_bound' if has_costs else 'servers_used_bound']:,.10g}"
    scope = "serving as many users" + ("" if summary["moves"] is None else " with as few moves")
    lines = {
        "Agent": summary["agent"],
        "Allocated": f"{served:,} of {n_users:,} users ({served / n_users:.1%}); "
        f"no allocation serves more than {summary['served_bound']:,}",
        "Cloud": f"{n_users - served:,} users" + f": {reasons}" * bool(reasons),
        "Moves": None if summary["moves"] is None else f"{summary['moves']:,} users changed server",
        "Servers": f"{summary['servers_used']:,} of {summary['servers']:,} in use"
        + f"; {scope} takes at least {bound}" * (not has_costs),
        "Rent": f"{summary['rent']:,.10g}; {scope} costs at least {bound}" if has_costs else None,
        "Optimal": {True: "proved", False: "not proved", None: None}[summary["proved"]],
        "Utilization": f"{summary['utilization']:.1%}",
        "Reward": f"{summary['reward']:.1%} at weight {summary['utilization_weight']:g}",
        "Assumed": "; ".join(summary["assumed"]),
        "Not read": ", ".join(summary["not_read"]),
        "Wrote": ", ".join(summary["wrote"]),
    }
    return "\n".join(f"{label:<13}{text}" for label, text in lines.items() if text)
