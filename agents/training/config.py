"""The settings that every training run has, and the interface of a learner."""

import json
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Protocol, Self

import numpy as np
import torch
import tyro

from agents.training.checkpoints import Checkpoint, Tensors
from edgegym.fingerprints import compute_fingerprint
from edgegym.validation import check_count, check_positive

# Fields that a resumed run may change, because they do not define the run.
_RUNTIME_FIELDS = ("out", "resume", "device", "progress", "device_step", "compile")
# Stands for a function or an object. What it returns is compared under another key.
CODE_MARKER = "user code"
# A field that has no command-line flag of its own.
Hidden = Annotated[Any, tyro.conf.Suppress]


class Learner(Protocol):
    optimizer: torch.optim.Optimizer

    @property
    def model(self) -> torch.nn.Module: ...

    def step(self, index: int) -> dict[str, Any]:
        """Make one update, and return metrics as floats or scalar tensors.

        Its randomness depends only on the seed and index.
        """

    def validate(self) -> dict[str, float]:
        """Return metrics on fixed seeds. The highest "reward" selects the best checkpoint."""

    def state_dict(self) -> Tensors:
        """Return what resuming requires beside the weights and the optimizer."""

    def load_state_dict(self, state: Tensors) -> None: ...


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The settings of any run. Each field is also a flag of `edgegym train`."""

    kind: ClassVar[str]
    # Fields for which None means a default that resolve_defaults, or a resumed run, supplies.
    automatic_fields: ClassVar[tuple[str, ...]] = ()
    memory_flag: ClassVar[str] = "--batch-size"

    out: Path | None = None
    """The run directory. The default is a name under runs/."""
    resume: bool = False
    """Continue from the last checkpoint in the run directory."""
    device: str = "auto"
    """auto, cpu, cuda or cuda:N."""
    device_step: bool = False
    """On a GPU, also run the envs or rollouts there, as CUDA graphs. Not yet tested on a GPU."""
    progress: bool = True
    """Show a progress bar."""
    seed: int = 0
    """Seeds the initial weights and the training data."""
    steps: int = 1000
    """The number of training steps."""
    validate_every: int = 100
    """Steps between validations. Each one writes the logs and a checkpoint."""
    learning_rate: float = 1e-3
    """The peak learning rate."""
    max_gradient_norm: float = 1.0
    """The norm at which gradients are clipped."""
    init: str | None = None
    """A checkpoint, or the name of shipped weights, to start from."""
    env_options: Hidden = field(default_factory=dict)
    """Further options of the env. On the command line: --set NAME=VALUE."""

    def __post_init__(self) -> None:
        check_count("seed", self.seed, 0, 2**63 - 1)
        check_count("steps", self.steps)
        check_count("validate_every", self.validate_every)
        if self.learning_rate is not None or "learning_rate" not in self.automatic_fields:
            check_positive("learning_rate", self.learning_rate)
        check_positive("max_gradient_norm", self.max_gradient_norm)
        if duplicates := self.env_options.keys() & {field.name for field in fields(self)}:
            name = duplicates.pop()
            raise ValueError(
                f"{name} is a setting of the run: pass it directly, not in env_options"
            )

    def get_kind(self) -> str:
        return self.kind

    def get_run_name(self) -> str:
        raise NotImplementedError

    def resolve_defaults(self, device: torch.device) -> Self:
        """Return a copy in which automatic_fields have their values for this device."""
        return self

    def build_learner(self, device: torch.device) -> Learner:
        raise NotImplementedError

    def load_initial_weights(self, initial: Checkpoint, model: torch.nn.Module) -> None:
        """Copy the weights of the checkpoint that init names into a new learner's model."""
        initial.load_weights(model, f"init={self.init!r}")

    def fill_unset(self, values: dict[str, Any]) -> Self:
        """Return a copy that takes from values those automatic_fields that are None."""
        names = [name for name in self.automatic_fields if getattr(self, name) is None]
        return replace(self, **{name: values[name] for name in names if name in values})

    def get_hyperparameters(self) -> dict[str, Any]:
        """Return the fields that define the run, as JSON values. See serialize_value."""
        names = [field.name for field in fields(self) if field.name not in _RUNTIME_FIELDS]
        values = {name: serialize_value(getattr(self, name)) for name in names}
        values["env_options"] = {
            name: compute_fingerprint(value) if _is_path(value) else serialize_value(value)
            for name, value in self.env_options.items()
        }
        return values


def _is_path(value: object) -> bool:
    return isinstance(value, str | Path) and Path(value).is_file()


def serialize_value(value: object) -> object:
    """Return value as JSON would restore it, a digest for an array, and else CODE_MARKER."""
    if isinstance(value, Path):
        return str(value)
    try:
        is_dataclass_instance = is_dataclass(value) and not isinstance(value, type)
        return json.loads(json.dumps(asdict(value) if is_dataclass_instance else value))  # type: ignore[call-overload]
    except TypeError:
        is_data = isinstance(value, np.ndarray | np.generic | list | tuple)
        return compute_fingerprint(value) if is_data else CODE_MARKER


def contains_code(value: object) -> bool:
    """Return whether a result of get_hyperparameters has a function or an object in it."""
    if isinstance(value, dict):
        return any(map(contains_code, value.values()))
    return value == CODE_MARKER


def is_same_setting(stored: object, current: object) -> bool:
    """Compare two values of get_hyperparameters. Formats 1 and 2 have a digest for CODE_MARKER."""
    if isinstance(stored, dict) and isinstance(current, dict):
        return stored.keys() == current.keys() and all(
            is_same_setting(stored[name], current[name]) for name in stored
        )
    return isinstance(stored, str) if current == CODE_MARKER else stored == current
