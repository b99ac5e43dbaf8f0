"""Trains the learned agent of an outside online benchmark."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from eua_gym import Trace


def train_benchmark_agent(
    generator: Callable[[np.random.Generator], Trace],
    env_options: dict[str, Any],
    out: Path,
    **settings: Any,
) -> Path:
    """Train or resume a run in out. settings are further fields of OnlineTraining."""
    from agents.online.config import OnlineTraining
    from agents.training import train

    options = env_options | {"max_candidates": 8}
    config = OnlineTraining(
        generator=generator,
        utilization_weight=options.pop("utilization_weight", None),
        env_options=options,
        standardize=False,
        out=out,
        resume=True,
        **settings,
    )
    return train(config)
