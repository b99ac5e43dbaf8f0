"""The training loop that all learners share, with run directories and checkpoints."""

from agents.training.config import Learner, RunConfig
from agents.training.loop import train

__all__ = ["Learner", "RunConfig", "train"]
