"""Tables III and IV beside the published values, and the report."""

from pathlib import Path

import pandas as pd

from agents.evaluation.exports import format_latex, save_frame
from agents.evaluation.results import Results
from agents.evaluation.statistics import compute_ci_half_width, format_interval
from agents.reproduce.figures import METRICS, select_experiment_set
from agents.reproduce.published import SETS, TABLE_3, TABLE_3_DSAM, TABLE_4
from edgegym.files import write_atomically


def build_table_3(by_weight: Results) -> pd.DataFrame:
    rows, summary = [], by_weight.summary().reset_index()
    for row in pd.concat(one for _, one in summary.groupby("agent", sort=False)).to_dict("records"):
        agent, weight = row["agent"], row["utilization_weight"]
        paper = TABLE_3_DSAM[weight] if agent == "dsam" else TABLE_3.get(agent)
        cells = {"agent": agent, "weight": weight, "instances": row["instances"]}
        for index, metric in enumerate(METRICS):
            cells[metric] = format_interval(100 * row[metric], 100 * row[f"{metric}_ci"])
            cells[f"paper's {metric}"] = f"{paper[index]:.2f}" if paper else ""
        proved = row.get("proved", float("nan"))
        rows.append(cells | {"proved optimal": "" if pd.isna(proved) else f"{proved:.0%}"})
    return pd.DataFrame(rows)


def build_table_4(sets: Results) -> pd.DataFrame:
    seconds = select_experiment_set(sets, "n_users").summary()["seconds"]
    columns: dict[str, list] = {"users": SETS["n_users"]}
    for agent in seconds.index.unique("agent"):
        columns[agent] = [f"{value:.2g}" for value in seconds.xs(agent, level="agent")]
        if agent in TABLE_4:
            columns[f"paper's {agent}"] = [
                TABLE_4[agent][int(n) // 100 - 1] for n in SETS["n_users"]
            ]
    return pd.DataFrame(columns)


def build_variant_table(variants: Results) -> pd.DataFrame:
    """Training seeds are the unit here, as they vary more than a mean over test instances does."""
    by_seed = 100 * variants.summary()["reward"]
    return pd.DataFrame(
        {
            "variant": variant,
            "test reward %": format_interval(rewards.mean(), compute_ci_half_width(rewards)),
            "by seed": ", ".join(f"{reward:.2f}" for reward in rewards),
        }
        for variant, rewards in by_seed.groupby("agent", sort=False)
    )


def format_markdown(frame: pd.DataFrame) -> str:
    rows = [frame.columns, ["---"] * frame.shape[1], *frame.itertuples(index=False)]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


def save_all(
    out: Path, sets: Results, weights: Results, variants: Results, description: str
) -> str:
    """Write each table as CSV and LaTeX, and all in report.md. Return them for the terminal."""
    default = select_experiment_set(sets, "utilization_weight")
    tables = {
        "table3": ("Table III: percent, with 95% confidence intervals", build_table_3(default)),
        "set4": ("Table III, set 4: the reward weight, at an equal budget", build_table_3(weights)),
        "table4": (
            "Table IV: seconds per instance, the paper's on an i7-11700",
            build_table_4(sets),
        ),
        "figure9": (
            "Fig. 9: encoders and baselines at an equal budget",
            build_variant_table(variants),
        ),
    }
    report, terminal = ["# The DSAM paper, reproduced", description], []
    for name, (title, frame) in tables.items():
        save_frame(frame, out / f"{name}.csv")
        write_atomically(out / f"{name}.tex", format_latex(frame))
        report += [f"## {title}", format_markdown(frame)]
        terminal += [title, frame.to_string(index=False)]
    report += ["## Figures", *(f"![Fig. {number}](figure{number}.png)" for number in range(5, 10))]
    write_atomically(out / "report.md", "\n\n".join(report) + "\n")
    return "\n\n".join(terminal)
