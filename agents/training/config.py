"""The settings that every training run has, and the interface of a learner."""

import json
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Protocol, Self

import torch
import tyro

from agents.training.checkpoints import Tensors
from edgegym.fingerprints import compute_fingerprint
from edgegym.validation import check_count, check_positive

# Fields that a resumed run may change, because they do not define the run.
_RUNTIME_FIELDS = ("out", "resume", "device", "progress", "device_step", "compile")
# A field that has no command-line flag of its own.
Hidden = Annotated[Any, tyro.conf.Suppress]


class Learner(Protocol):
    model: Any
    optimizer: torch.optim.Optimizer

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

    def fill_unset(self, values: dict[str, Any]) -> Self:
        """Return a copy that takes from values those automatic_fields that are None."""
        names = [name for name in self.automatic_fields if getattr(self, name) is None]
        return replace(self, **{name: values[name] for name in names if name in values})

    def get_hyperparameters(self) -> dict[str, Any]:
        """Return the fields that define the run, as JSON values. Code and files become digests."""
        names = [field.name for field in fields(self) if field.name not in _RUNTIME_FIELDS]
        values = {name: serialize_value(getattr(self, name)) for name in names}
        values["env_options"] = {
            name: compute_fingerprint(value) if _is_path(value) else serialize_value(value)
            for name, value in self.env_options.items()
        }
        return values


def _is_path(value: Any) -> bool:
    return isinstance(value, str | Path) and Path(value).is_file()


def serialize_value(value: Any) -> Any:
    """Return value as JSON would restore it or, if JSON cannot hold it, its fingerprint."""
    if isinstance(value, Path):
        return str(value)
    try:
        is_plain_dataclass = is_dataclass(value) and not isinstance(value, type)
        return json.loads(json.dumps(asdict(value) if is_plain_dataclass else value))
    except TypeError:
        try:
            return compute_fingerprint(value)
        except TypeError:  # It holds an open file or a lock, so a change goes undetected.
            return "unhashable"
