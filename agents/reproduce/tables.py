"""Tables III and IV of the DSAM paper beside the published values, and the report."""

import math
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from agents.estimates import compute_ci_half_width, format_interval, format_share
from agents.evaluation.exports import format_latex, format_markdown, save_frame
from agents.evaluation.results import Results
from agents.reproduce.figures import FIGURE_NUMBERS, get_figure_filename, select_experiment_set
from agents.reproduce.published import (
    SETS,
    TABLE_3,
    TABLE_3_DSAM,
    TABLE_3_METRICS,
    TABLE_4,
    TABLE_4_USER_COUNTS,
)
from edgegym.files import write_atomically


class ReportTable(NamedTuple):
    file_stem: str
    title: str
    frame: pd.DataFrame


def build_table_3(by_weight: Results) -> pd.DataFrame:
    """Return a row per agent and utilization_weight, with our percentages and the paper's."""
    summary = by_weight.summary().reset_index()
    rows = []
    for agent, agent_summary in summary.groupby("agent", sort=False):
        for record in agent_summary.to_dict("records"):
            weight = record["utilization_weight"]
            published = TABLE_3_DSAM[weight] if agent == "dsam" else TABLE_3.get(agent)
            row = {"agent": agent, "weight": weight, "instances": record["instances"]}
            for index, metric in enumerate(TABLE_3_METRICS):
                row[metric] = format_interval(100 * record[metric], 100 * record[f"{metric}_ci"])
                row[f"paper's {metric}"] = f"{published[index]:.2f}" if published else ""
            row["proved optimal"] = format_share(record.get("proved", math.nan))
            rows.append(row)
    return pd.DataFrame(rows)


def build_table_4(sets: Results) -> pd.DataFrame:
    """Return a row per user count, with each agent's seconds per instance and the paper's."""
    seconds = select_experiment_set(sets, "n_users").summary()["seconds"]
    table = pd.DataFrame({"users": SETS["n_users"]})
    for agent in seconds.index.unique("agent"):
        table[agent] = [f"{value:.2g}" for value in seconds.xs(agent, level="agent")]
        if agent in TABLE_4:
            published = dict(zip(TABLE_4_USER_COUNTS, TABLE_4[agent], strict=True))
            table[f"paper's {agent}"] = table["users"].map(published)
    return table


def build_variant_table(variants: Results) -> pd.DataFrame:
    """Return a row per variant of Fig. 9, with its test reward.

    The interval is over training seeds, as they vary more than a mean over test instances does.
    """
    rewards_by_seed = 100 * variants.summary()["reward"]
    rows = []
    for variant, rewards in rewards_by_seed.groupby("agent", sort=False):
        interval = format_interval(rewards.mean(), compute_ci_half_width(rewards))
        seed_rewards = ", ".join(f"{reward:.2f}" for reward in rewards)
        rows.append({"variant": variant, "test reward %": interval, "by seed": seed_rewards})
    return pd.DataFrame(rows)


def save_all(
    output_directory: Path, sets: Results, weights: Results, variants: Results, description: str
) -> str:
    """Write each table as CSV and LaTeX, and all in report.md. Return them for the terminal.

    Args:
        output_directory: The directory of the report.
        sets: The results of experiment sets 1 to 3.
        weights: The results of experiment set 4.
        variants: The results of Fig. 9's runs.
        description: The first paragraph of the report.
    """
    tables = _build_tables(sets, weights, variants)
    for table in tables:
        save_frame(table.frame, output_directory / f"{table.file_stem}.csv")
        write_atomically(output_directory / f"{table.file_stem}.tex", format_latex(table.frame))
    write_atomically(output_directory / "report.md", _format_report(tables, description))
    sections = [f"{table.title}\n\n{table.frame.to_string(index=False)}" for table in tables]
    return "\n\n".join(sections)


def _build_tables(sets: Results, weights: Results, variants: Results) -> list[ReportTable]:
    default_scenario = select_experiment_set(sets, "utilization_weight")
    return [
        ReportTable(
            file_stem="table3",
            title="Table III: percent, with 95% confidence intervals",
            frame=build_table_3(default_scenario),
        ),
        ReportTable(
            file_stem="set4",
            title="Table III, set 4: the reward weight, at an equal budget",
            frame=build_table_3(weights),
        ),
        ReportTable(
            file_stem="table4",
            title="Table IV: seconds per instance, the paper's on an i7-11700",
            frame=build_table_4(sets),
        ),
        ReportTable(
            file_stem="figure9",
            title="Fig. 9: encoders and baselines at an equal budget",
            frame=build_variant_table(variants),
        ),
    ]


def _format_report(tables: list[ReportTable], description: str) -> str:
    paragraphs = ["# The DSAM paper, reproduced", description]
    for table in tables:
        paragraphs.append(f"## {table.title}")
        paragraphs.append(format_markdown(table.frame))
    paragraphs.append("## Figures")
    for number in FIGURE_NUMBERS:
        paragraphs.append(f"![Fig. {number}]({get_figure_filename(number)})")
    return "\n\n".join(paragraphs) + "\n"
