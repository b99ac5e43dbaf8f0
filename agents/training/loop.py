"""The training loop: progress, validation, checkpoints and resuming."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from agents.seeds import Stream, derive_episode_seed
from agents.shipped import get_checkpoint_path
from agents.training import distributed
from agents.training.checkpoints import Checkpoint, flatten_optimizer_state, load_optimizer_state
from agents.training.config import Learner, RunConfig
from agents.training.devices import fork_rng, seed_torch, select_device
from agents.training.run_directory import SELECTION_METRIC, RunDirectory

CUDA_STEPS_PER_SYNC = 20


def train(config: RunConfig) -> Path:
    """Run or resume a training, and return its run directory.

    Args:
        config: A DSAMTraining, GraphTraining, PolicyTraining or IPPOTraining.

    Raises:
        KeyboardInterrupt: On Ctrl-C or SIGTERM, after the step is finished and saved.
    """
    device = select_device(config.device)
    run = RunDirectory(Path(config.out or f"runs/{config.get_run_name()}-seed{config.seed}"))
    with distributed.join_process_group(config.device, device), fork_rng(device):
        initial = None
        if stored := run.read_last_checkpoint(config.resume):
            config = config.fill_unset(stored.config if stored.kind == config.get_kind() else {})
        elif config.init is not None:
            initial = Checkpoint.read(get_checkpoint_path(config.init))
            config = config.fill_unset({"feature_version": initial.config.get("feature_version")})
        config = config.resolve_defaults(device)
        hyperparameters = config.get_hyperparameters()
        seed_torch(device, config.seed)
        try:
            learner = config.build_learner(device)
            if initial is not None:
                initial.load_weights(learner.model, f"init={config.init!r}")
            with run.acquire_lock(config.get_kind(), hyperparameters, config.resume) as last:
                if last is not None:
                    last.load_weights(learner.model, str(run.path))
                    load_optimizer_state(learner.optimizer, last.optimizer)
                    learner.load_state_dict(last.learner)
                _TrainingLoop(config, hyperparameters, learner, device, run, last).run_steps()
        except torch.OutOfMemoryError as error:
            raise MemoryError(
                f"{device} is out of memory: lower {config.memory_flag}. Any checkpoint in "
                f"{run.path} is intact. {str(error).partition('. GPU')[0]}"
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
        last: Checkpoint | None,
    ) -> None:
        self.config, self.hyperparameters = config, hyperparameters
        self.learner, self.device, self.run = learner, device, run
        self.step, self.history = (last.step, last.history) if last else (0, [])
        self.start_time = time.perf_counter() - (self.history[-1]["seconds"] if last else 0)
        self.pending_metrics: list[dict[str, Any]] = []
        self.recent_metrics: dict[str, list[float]] = {}

    def run_steps(self) -> None:
        config, rank = self.config, distributed.get_rank()
        steps_per_sync = CUDA_STEPS_PER_SYNC if self.device.type == "cuda" else 1
        bar_options = {"disable": not config.progress or rank > 0, "mininterval": 1}
        with (
            _defer_interrupts() as interrupted,
            tqdm(
                None, config.get_run_name(), config.steps, initial=self.step, **bar_options
            ) as bar,
        ):
            if not self.history:
                self.save_checkpoint(validate=True)
            while self.step < config.steps:
                seed = derive_episode_seed(Stream.TORCH, config.seed, self.step, rank)
                seed_torch(self.device, seed)
                self.pending_metrics.append(self.learner.step(self.step))
                self.step += 1
                bar.update()
                is_due = self.step % config.validate_every == 0 or self.step == config.steps
                # One process may stop at once. Several must agree, at a common step.
                is_urgent = interrupted.is_set() and distributed.get_world_size() == 1
                if not (is_due or is_urgent or self.step % steps_per_sync == 0):
                    continue
                is_stopping = self.synchronize_metrics(interrupted.is_set())
                if is_due or is_stopping:
                    self.save_checkpoint(validate=is_due)
                    reward = self.history[-1][SELECTION_METRIC]
                    bar.set_postfix(validation=f"{reward:.4f}", refresh=False)
                if is_stopping:
                    raise KeyboardInterrupt(
                        f"Saved step {self.step} in {self.run.path}. Continue with --resume."
                    )

    def synchronize_metrics(self, is_interrupted: bool) -> bool:
        """Average the pending metrics over processes. Return whether any is interrupted."""
        rows = [[is_interrupted, *map(float, row.values())] for row in self.pending_metrics]
        table = torch.tensor(rows, dtype=torch.float64)
        distributed.all_reduce_mean([table])
        if not table.isfinite().all():
            raise self.make_divergence_error("the loss or its gradient")
        for name, values in zip(self.pending_metrics[0], table.T[1:].tolist(), strict=True):
            self.recent_metrics.setdefault(name, []).extend(values)
        self.pending_metrics.clear()
        return bool(table[0, 0])

    def save_checkpoint(self, validate: bool) -> None:
        learner, weights = self.learner, self.learner.model.state_dict()
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise self.make_divergence_error("a weight")
        # Batch statistics are the only part of a model that differs between processes.
        distributed.all_reduce_mean(value for name, value in weights.items() if ".running_" in name)
        if validate:
            row = {"step": self.step, "seconds": time.perf_counter() - self.start_time}
            row |= {f"validation/{name}": value for name, value in learner.validate().items()}
            row |= {f"train/{k}": float(np.mean(v)) for k, v in self.recent_metrics.items()}
            self.history.append(row)
            self.recent_metrics.clear()
        state = (flatten_optimizer_state(learner.optimizer), learner.state_dict(), self.history)
        kind = self.config.get_kind()
        self.run.save_checkpoint(Checkpoint(kind, self.hyperparameters, self.step, weights, *state))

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
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    previous = {number: signal.signal(number, lambda *_: event.set()) for number in numbers}
    try:
        yield event
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
