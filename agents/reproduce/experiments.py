"""Trains and evaluates what the paper's figures and tables need."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
from tqdm import tqdm

import edgegym
from agents.dsam.training import PRESETS, DSAMTraining
from agents.evaluation.exports import save_frame
from agents.evaluation.results import Results
from agents.evaluation.suites import EUASuite
from agents.evaluation.tasks import EvaluationTask, run_tasks
from agents.parallel import run_in_parallel
from agents.reinforce.fused_learner import make_static_simulator
from agents.reproduce import figures, tables
from agents.reproduce.published import DEFAULT_SETTING, SETS
from agents.shipped import SHIPPED, get_checkpoint_path
from agents.training import train
from agents.training.devices import select_device
from agents.training.run_directory import LOG_FILENAME
from edgegym.files import check_output_directory, write_atomically
from edgegym.fingerprints import compute_fingerprint
from edgegym.validation import check_count

MIN_TABLE_SOLVER_SECONDS = 60
PROBLEM_SETS = tuple(name for name in SETS if name != "utilization_weight")  # Sets 1 to 3.


@dataclass(frozen=True)
class Budget:
    preset: str
    from_shipped: bool  # whether each setting's DSAM starts from the shipped weights
    steps: int  # of training, for each setting of sets 1 to 3
    weight_steps: int  # for each reward weight of set 4, from scratch
    curve_steps: int  # of each run of Fig. 9, from scratch
    curve_seeds: int
    instances: int
    search_instances: int
    slow_instances: int  # for the GA and the solver
    slow_table_instances: int  # the same in the default setting, which is Table III's
    solver_seconds: float  # outside the default setting

    @property
    def table_solver_seconds(self) -> float:
        return max(MIN_TABLE_SOLVER_SECONDS, self.solver_seconds)

    def format_description(self) -> str:
        start = "from the shipped weights" if self.from_shipped else "from scratch"
        return (
            f"DSAM: the {self.preset} preset {start}, {self.steps:,} steps for each setting of "
            f"sets 1-3. From scratch: {self.weight_steps:,} steps for each weight of set 4, and "
            f"{self.curve_steps:,} for each run of Fig. 9, with {self.curve_seeds} seeds. "
            "Test instances for each setting: "
            f"{self.instances:,}; search {self.search_instances:,}; GA and optimal "
            f"{self.slow_instances} ({self.slow_table_instances} in Table III), the solver "
            f"stopping after {self.solver_seconds:g} s ({self.table_solver_seconds:g} s in "
            "Table III). The paper trains for 100,000 steps of 100 instances, and tests on "
            "10,000, or 100 for GA and optimal."
        )


DEFAULT = Budget(
    preset="quick",
    from_shipped=True,
    steps=150,
    weight_steps=1200,
    curve_steps=600,
    curve_seeds=3,
    instances=500,
    search_instances=20,
    slow_instances=2,
    slow_table_instances=30,
    solver_seconds=3,
)
FULL = Budget(
    preset="paper",
    from_shipped=False,
    steps=100_000,
    weight_steps=100_000,
    curve_steps=100_000,
    curve_seeds=3,
    instances=10_000,
    search_instances=10_000,
    slow_instances=100,
    slow_table_instances=100,
    solver_seconds=600,
)
# Fig. 9: the user encoder and the baseline.
VARIANTS = [("transformer", "scst"), ("linear", "scst"), ("lstm", "scst"), ("transformer", "ema")]


def _list_settings() -> list[dict[str, Any]]:
    """Return the distinct settings of sets 1 to 3."""
    settings = [DEFAULT_SETTING | {name: value} for name in PROBLEM_SETS for value in SETS[name]]
    return [setting for index, setting in enumerate(settings) if setting not in settings[:index]]


def _make_setting_run(
    base: DSAMTraining, budget: Budget, output_directory: Path, setting: dict
) -> DSAMTraining:
    name = "-".join(map(str, setting.values()))
    steps = budget.steps
    config = replace(base, out=output_directory / "runs" / name, steps=steps, **setting)
    if not budget.from_shipped:
        return config
    shipped = "dsam-melbourne" if "Melbourne" in base.env else "dsam"
    fine_tuning: dict[str, Any] = {
        "learning_rate": base.learning_rate / 3,
        "entropy": base.entropy / 3,
    }
    return replace(
        config, init=shipped, validate_every=steps, validation_instances=64, **fine_tuning
    )


def _make_weight_runs(
    base: DSAMTraining, budget: Budget, output_directory: Path
) -> list[DSAMTraining]:
    """Set 4 starts from scratch: a short fine-tuning stays close to the shipped weights."""
    return [
        replace(
            base,
            out=output_directory / "runs" / f"weight-{weight}",
            steps=budget.weight_steps,
            utilization_weight=weight,
        )
        for weight in SETS["utilization_weight"]
    ]


def _make_curve_runs(
    base: DSAMTraining, budget: Budget, output_directory: Path
) -> dict[tuple[str, int], DSAMTraining]:
    shared: dict[str, Any] = {"steps": budget.curve_steps, "samples": 1}
    shared |= {"validate_every": max(budget.curve_steps // 10, 1), "entropy": 0.0}
    shared |= {"batch_size": max(base.batch_size, 16)}
    return {
        (f"{encoder}-{baseline}", seed): replace(
            base,
            out=output_directory / "runs" / f"{encoder}-{baseline}-seed{seed}",
            model=replace(base.model, encoder=encoder),  # type: ignore[arg-type]
            baseline=baseline,  # type: ignore[arg-type]
            seed=seed,
            **shared,
        )
        for encoder, baseline in VARIANTS
        for seed in range(budget.curve_seeds)
    }


def _train_or_resume(config: DSAMTraining) -> None:
    started = config.out is not None and any(config.out.glob("*.safetensors"))
    train(replace(config, resume=started))


def _make_tasks(
    env: str, budget: Budget, setting: dict[str, Any], dsam: Path | None
) -> list[EvaluationTask]:
    suite = EUASuite(env, setting)
    is_default = setting == DEFAULT_SETTING
    sources: dict[str, Any] = {name: name for name in ("random", "greedy", "mcf", "droeua")}
    sources |= {"dsam": dsam, "graph": "graph"}
    slow_instance_count = budget.slow_table_instances if is_default else budget.slow_instances
    search_instance_count = max(budget.search_instances, slow_instance_count)
    solver_seconds = budget.table_solver_seconds if is_default else budget.solver_seconds
    solver_options = {"time_limit": solver_seconds}
    return [
        *(
            EvaluationTask(name, source, suite, budget.instances, setting)
            for name, source in sources.items()
        ),
        EvaluationTask("search", "search", suite, search_instance_count, setting),
        EvaluationTask("ga", "ga", suite, slow_instance_count, setting),
        EvaluationTask("optimal", "optimal", suite, slow_instance_count, setting, solver_options),
    ]


def _make_weight_tasks(run: DSAMTraining, instances: int) -> list[EvaluationTask]:
    setting = {"utilization_weight": run.utilization_weight}
    suite = EUASuite(run.env, setting)
    sources = {"dsam": run.out, "graph": "graph"}
    return [
        EvaluationTask(name, source, suite, instances, setting) for name, source in sources.items()
    ]


def _claim_output_directory(output_directory: Path, plan: dict[str, Any]) -> None:
    """Write the plan to an empty directory. One with an interrupted run of it stays as it is."""
    marker = output_directory / "plan.json"
    if marker.exists() and json.loads(marker.read_text()) == plan:
        return
    check_output_directory(output_directory)
    write_atomically(marker, json.dumps(plan, indent=2))


def reproduce(output_directory: Path, budget: Budget, env: str, jobs: int, device: str) -> None:
    """Write the report into output_directory. Run it again to continue after an interruption."""
    default_suite = EUASuite(env)
    on_gpu = select_device(device).type == "cuda"
    if jobs != -1:
        check_count("jobs", jobs)
    base = replace(PRESETS[budget.preset], env=env, device=device, progress=on_gpu or jobs == 1)
    make_static_simulator(base)  # Raises for an env that DSAM cannot train on.
    # Results of another version, or of other shipped weights, must not enter the report.
    weight_paths = [get_checkpoint_path(name) for name in SHIPPED]
    origin = {"version": edgegym.__version__, "weights": compute_fingerprint(weight_paths)}
    _claim_output_directory(output_directory, asdict(budget) | {"env": env} | origin)
    print(budget.format_description())
    settings = _list_settings()
    curve_runs = _make_curve_runs(base, budget, output_directory)
    setting_runs = [
        _make_setting_run(base, budget, output_directory, setting) for setting in settings
    ]
    weight_runs = _make_weight_runs(base, budget, output_directory)
    configs = [*weight_runs, *curve_runs.values(), *setting_runs]
    calls = [joblib.delayed(_train_or_resume)(config) for config in configs]
    finished = run_in_parallel(calls, 1 if on_gpu else jobs)
    for _ in tqdm(finished, desc="train", total=len(configs)):
        pass

    def evaluate_once(name: str, tasks: list[EvaluationTask]) -> Results:
        path = output_directory / f"{name}.csv"
        if not path.exists():
            save_frame(run_tasks(tasks, jobs, output_directory / ".pending").rows, path)
        return Results(pd.read_csv(path), list(tasks[0].setting))

    runs = zip(settings, setting_runs, strict=True)
    sets = evaluate_once(
        "sets",
        [task for setting, run in runs for task in _make_tasks(env, budget, setting, run.out)],
    )
    weights = evaluate_once(
        "weights",
        [task for run in weight_runs for task in _make_weight_tasks(run, budget.instances)],
    )
    variants = evaluate_once(
        "variants",
        [
            EvaluationTask(variant, run.out, default_suite, budget.instances, {"seed": seed})
            for (variant, seed), run in curve_runs.items()
        ],
    )
    curves = pd.concat(
        pd.read_csv(Path(str(run.out)) / LOG_FILENAME).assign(variant=variant, seed=seed)
        for (variant, seed), run in curve_runs.items()
    )
    figures.save_all(output_directory, sets, curves)
    print(
        tables.save_all(
            output_directory, sets, weights, variants, f"{env}. {budget.format_description()}"
        )
    )
    print(f"The figures, tables and report.md are in {output_directory}")
