"""The training loop: progress, validation, checkpoints and resuming."""

import signal
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, SupportsFloat

import torch
from tqdm import tqdm

from agents.seeds import Stream, derive_episode_seed
from agents.shipped import get_checkpoint_path
from agents.training import distributed
from agents.training.checkpoints import (
    Checkpoint,
    MetricSum,
    flatten_optimizer_state,
    load_optimizer_state,
)
from agents.training.config import Learner, RunConfig
from agents.training.devices import fork_rng, seed_torch, select_device
from agents.training.memory import find_exhausted_device
from agents.training.run_directory import SELECTION_METRIC, RunDirectory

CUDA_STEPS_PER_SYNC = 20
# The settings that define a network's inputs, which a run takes from init.
INPUT_SETTINGS = ("feature_version", "candidate_columns")


def train(config: RunConfig) -> Path:
    """Run or resume a training, and return its run directory.

    Args:
        config: A DSAMTraining, GraphTraining, PolicyTraining or IPPOTraining.

    Raises:
        KeyboardInterrupt: On Ctrl-C or SIGTERM, after the step is finished and saved.
    """
    device = select_device(config.device)
    default_directory = f"runs/{config.get_run_name()}-seed{config.seed}"
    run = RunDirectory(Path(config.out or default_directory))
    with distributed.join_process_group(config.device, device), fork_rng(device):
        initial = None
        stored = run.read_last_checkpoint(config.resume)
        if stored is not None:
            if stored.kind == config.get_kind():
                config = config.fill_unset(stored.config)
        elif config.init is not None:
            initial = Checkpoint.read(get_checkpoint_path(config.init))
            config = config.fill_unset({name: initial.config.get(name) for name in INPUT_SETTINGS})
        config = config.resolve_defaults(device)
        hyperparameters = config.get_hyperparameters()
        seed_torch(device, config.seed)
        try:
            learner = config.build_learner(device)
            if initial is not None:
                config.load_initial_weights(initial, learner.model)
            with run.acquire_lock(config.get_kind(), hyperparameters, config.resume) as last:
                loop = _TrainingLoop(config, hyperparameters, learner, device, run)
                if last is not None:
                    loop.restore_checkpoint(last)
                loop.run_steps()
        except (RuntimeError, MemoryError) as error:
            exhausted_device = find_exhausted_device(error, device)
            if exhausted_device is None:
                raise
            first_sentence = str(error).partition(". GPU")[0]
            raise MemoryError(
                f"{exhausted_device} is out of memory: lower {config.memory_flag}. Any checkpoint "
                f"in {run.path} is intact. {first_sentence}"
            ) from error
    return run.path


class _TrainingLoop:
    def __init__(
        self,
        config: RunConfig,
        hyperparameters: dict[str, Any],
        learner: Learner,
        device: torch.device,
        run: RunDirectory,
    ) -> None:
        self.config = config
        self.hyperparameters = hyperparameters
        self.learner = learner
        self.device = device
        self.run = run
        self.step = 0
        self.start_time = time.perf_counter()
        self.history: list[dict[str, float]] = []  # A row per validation.
        # This process's metrics of recent steps. Reading one from a GPU would wait for its step.
        self.unsynchronized_metrics: list[Mapping[str, SupportsFloat]] = []
        self.pending_sums: dict[str, MetricSum] = {}  # Since the last validation.

    def restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        checkpoint.load_weights(self.learner.model, str(self.run.path))
        load_optimizer_state(self.learner.optimizer, checkpoint.optimizer)
        self.learner.load_state_dict(checkpoint.learner)
        self.step = checkpoint.step
        self.start_time = time.perf_counter() - checkpoint.history[-1]["seconds"]
        self.history = checkpoint.history
        self.pending_sums = checkpoint.pending_sums

    def run_steps(self) -> None:
        config = self.config
        steps_per_sync = CUDA_STEPS_PER_SYNC if self.device.type == "cuda" else 1
        with _defer_interrupts() as interrupt, self.create_progress_bar() as bar:
            if not self.history:
                self.save_checkpoint(validate=True)
            while self.step < config.steps:
                self.run_step()
                bar.update()
                must_validate = self.step % config.validate_every == 0 or self.step == config.steps
                # One process may stop at once. Several must agree, at a common step.
                can_stop_now = interrupt.is_set() and distributed.get_world_size() == 1
                if not (must_validate or can_stop_now or self.step % steps_per_sync == 0):
                    continue
                must_stop = self.synchronize_metrics(interrupt.is_set())
                if must_validate or must_stop:
                    self.save_checkpoint(validate=must_validate)
                    reward = self.history[-1][SELECTION_METRIC]
                    bar.set_postfix(validation=f"{reward:.4f}", refresh=False)
                if must_stop:
                    raise KeyboardInterrupt(
                        f"Saved step {self.step} in {self.run.path}. Continue with --resume."
                    )

    def create_progress_bar(self) -> tqdm:
        return tqdm(
            desc=self.config.get_run_name(),
            total=self.config.steps,
            initial=self.step,
            disable=not self.config.progress or distributed.get_rank() > 0,
            mininterval=1,
        )

    def run_step(self) -> None:
        rank = distributed.get_rank()
        seed = derive_episode_seed(Stream.TORCH, self.config.seed, self.step, rank)
        seed_torch(self.device, seed)
        self.unsynchronized_metrics.append(self.learner.step(self.step))
        self.step += 1

    def synchronize_metrics(self, is_interrupted: bool) -> bool:
        """Add the processes' mean metrics to pending_sums. Return whether any is interrupted."""
        names = list(self.unsynchronized_metrics[0])
        rows = [[float(value) for value in row.values()] for row in self.unsynchronized_metrics]
        self.unsynchronized_metrics.clear()
        metrics = torch.tensor(rows, dtype=torch.float64)
        interrupted_share = torch.tensor(is_interrupted, dtype=torch.float64)
        distributed.all_reduce_mean([metrics, interrupted_share])
        if not metrics.isfinite().all():
            raise self.make_divergence_error("the loss or its gradient")
        # Adding one step at a time keeps the rounding independent of when a run was interrupted.
        for row in metrics.tolist():
            for name, value in zip(names, row, strict=True):
                metric_sum = self.pending_sums.setdefault(name, MetricSum(total=0.0, step_count=0))
                metric_sum["total"] += value
                metric_sum["step_count"] += 1
        return bool(interrupted_share > 0)

    def record_validation(self) -> None:
        """Append a row to history, with the training metrics' means since the previous row."""
        row = {"step": self.step, "seconds": time.perf_counter() - self.start_time}
        for name, value in self.learner.validate().items():
            row[f"validation/{name}"] = value
        for name, metric_sum in self.pending_sums.items():
            row[f"train/{name}"] = metric_sum["total"] / metric_sum["step_count"]
        self.history.append(row)
        self.pending_sums = {}

    def save_checkpoint(self, validate: bool) -> None:
        weights = self.learner.model.state_dict()
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise self.make_divergence_error("a weight")
        # Batch statistics are the only part of a model that differs between processes.
        distributed.all_reduce_mean(value for name, value in weights.items() if ".running_" in name)
        if validate:
            self.record_validation()
        checkpoint = Checkpoint(
            kind=self.config.get_kind(),
            config=self.hyperparameters,
            step=self.step,
            weights=weights,
            optimizer=flatten_optimizer_state(self.learner.optimizer),
            learner=self.learner.state_dict(),
            history=self.history,
            pending_sums=self.pending_sums,
        )
        self.run.save_checkpoint(checkpoint)

    def make_divergence_error(self, subject: str) -> FloatingPointError:
        return FloatingPointError(
            f"{subject} is not finite at step {self.step}. {self.run.path} keeps the last finite "
            "checkpoint; a lower learning rate may help"
        )


@contextmanager
def _defer_interrupts() -> Iterator[threading.Event]:
    """Turn SIGINT and SIGTERM into an event, so that no step is left incomplete."""
    event = threading.Event()
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {}
    if in_main_thread:
        for number in (signal.SIGINT, signal.SIGTERM):
            previous_handlers[number] = signal.signal(number, lambda *_: event.set())
    try:
        yield event
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
