"""Saves each trainer's gradient on one batch, then trains briefly. Run alone or under torchrun."""

import sys
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch

from agents.dsam.model import DSAMModelConfig
from agents.training import train
from agents.training.distributed import join_process_group
from edgegym.files import write_atomically
from tests.agents.training_cases import CONFIGS, compute_gradient

output_directory, cpu = Path(sys.argv[1]), torch.device("cpu")
# Batch normalization sees only one process's share, so DSAM uses encoders without it.
configs = CONFIGS | {
    "dsam": replace(CONFIGS["dsam"], model=DSAMModelConfig(encoder="linear")),
    "ema": replace(CONFIGS["dsam"], model=DSAMModelConfig(encoder="lstm"), baseline="ema"),
}
with join_process_group("cpu", cpu):
    float32_configs = {name: replace(one, mixed_precision=False) for name, one in configs.items()}
    gradients = {name: compute_gradient(config, cpu) for name, config in float32_configs.items()}
    write_atomically(output_directory / "gradients", safetensors.torch.save(gradients))
    for name in ("dsam", "mlp", "ippo"):
        for resume in (False, True):
            train(replace(configs[name], steps=2, out=output_directory / name, resume=resume))
