"""The settings that DSAM's learners read."""

from dataclasses import dataclass, field

from agents.dsam.model import DSAMModelConfig
from agents.reinforce.config import ReinforceConfig


@dataclass(frozen=True, kw_only=True)
class DSAMLearnerConfig(ReinforceConfig):
    """The fields that DSAM adds to a REINFORCE run. DSAMTraining builds the learner from them."""

    model: DSAMModelConfig = field(default_factory=DSAMModelConfig)
    """The settings of the network."""
    compile: bool = False
    """On a GPU, apply torch.compile to the step. It takes about a minute."""
