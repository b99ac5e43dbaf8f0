"""Tiny configs of every trainer, and helpers that the training tests share."""

import torch

from agents.dsam.training import DSAMTraining
from agents.graph.config import GraphTraining
from agents.ippo.config import IPPOTraining
from agents.ippo.learner import IPPOLearner
from agents.ippo.model import ActorCriticConfig
from agents.mlp.config import PolicyTraining
from agents.online.config import OnlineTraining
from agents.reinforce.fused_learner import FusedLearner
from agents.reinforce.module_learner import ModuleLearner
from agents.training.devices import seed_torch
from agents.training.distributed import average_gradients

SHORT = {"steps": 6, "validate_every": 2, "progress": False, "device": "cpu"}
EUA = SHORT | {"n_users": 40, "validation_instances": 4, "batch_size": 2}
STATION = SHORT | {"n_clients": 12, "max_cycles": 40, "rounds": 16, "num_envs": 2, "minibatches": 2}
MODULE = EUA | {"samples": 4, "minibatches": 2}
CONFIGS = {
    "dsam": DSAMTraining(**EUA),
    "ema": DSAMTraining(**EUA, baseline="ema", optimizer="adam", mixed_precision=True),
    "graph": GraphTraining(**EUA),
    "mlp": PolicyTraining(**MODULE),
    "pooled": PolicyTraining(**MODULE, problem_pool=5),
    "online": OnlineTraining(**MODULE, env="EUA-Mobile-v0", env_options={"n_slots": 12}),
    "ippo": IPPOTraining(**STATION, scenario="mobile+uniform:7", peak_penalty=1),
    "pooled-ippo": IPPOTraining(**STATION, problem_pool=5),
    "per-client": IPPOTraining(**STATION, model=ActorCriticConfig(shared=False)),
}


def call_after_step(monkeypatch, step_count, callback):
    for learner_type in (FusedLearner, ModuleLearner, IPPOLearner):

        def step(self, index, original=learner_type.step):
            metrics = original(self, index)
            if index + 1 == step_count:
                callback(self)
            return metrics

        monkeypatch.setattr(learner_type, "step", step)


def compute_gradient(config, device):
    """Return the flat gradient of the first step's whole batch, averaged over the processes."""
    torch.manual_seed(0)
    learner = config.resolve_defaults(device).build_learner(device)
    if isinstance(learner, IPPOLearner):
        learner.compute_loss(learner.build_batch(learner.collect_rollouts(0)), 0.01)[0].backward()
    elif isinstance(learner, ModuleLearner):
        decisions = learner.collect_decisions(0)
        learner.compute_gradients(decisions, torch.arange(len(decisions["actions"]), device=device))
    else:
        learner.compute_gradients(0)
    return torch.cat([gradient.ravel() for gradient in average_gradients(learner.model)]).cpu()


def run_steps(config, device):
    """Return the trained learner, and its weights followed by the metrics of every step."""
    seed_torch(device, 0)
    learner = config.resolve_defaults(device).build_learner(device)
    metrics = [learner.step(index) for index in range(config.steps)]
    return learner, [learner.model.state_dict(), *metrics]
