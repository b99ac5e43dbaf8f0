"""Estimates the host's time per step of the GPU paths, and the ceiling that follows, without a GPU.

The code runs at its GPU sizes on `meta` tensors, which have no data. Its time has two parts:

- Measured: the CPU time of Python, NumPy and CPU tensors. Shape inference is subtracted, as it is
  far slower than a CUDA dispatch, and so is the calibrated overhead of intercepting operations.
- Modeled: eager torch operations, views, uploads, kernel launches, graph replays and their nodes
  are counted. An operation or a view costs its time on a tiny CPU tensor. The driver's share is
  assumed: see host_timer.ASSUMED_SECONDS.

Every GraphedFunction is assumed to be captured. One that reads or uploads a tensor raises an error.
Any other read is counted, and gets a placeholder result. A read or an upload also waits for the
device, which is not modeled. Set-up, validation and checkpoints are excluded. A ceiling is not a
prediction: the device's own work can take far longer.
"""

import itertools
import math
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import gymnasium
import torch

from agents.dsam.device_learner import DeviceLearner
from agents.dsam.model import DSAM
from agents.dsam.training import PRESETS
from agents.ippo.config import IPPOTraining
from agents.mlp.config import PolicyTraining
from agents.reinforce.rollout import BLOCK_STEPS
from benchmarks.harness import run_sections
from benchmarks.host_timer import META, print_host_time, simulate_gpu
from station_gym import StationVectorEnv

EUA_ENVS = 65_536
EUA_POOL_SIZE = 4096
EUA_EPISODE_STEPS = 500
STATION_ENVS = 1024
STATION_POOL_SIZE = 4096


def _step_eua_env(env: gymnasium.vector.VectorEnv, actions: torch.Tensor) -> None:
    terminated = env.step(actions)[2]
    if env.metadata["autoreset_mode"] == gymnasium.vector.AutoresetMode.DISABLED:
        env.reset(options={"reset_mask": terminated})


def time_eua_env() -> None:
    """the EUA-v0 vector env's step with 65,536 envs and a pool of 4,096, resets included"""
    for mode in ("NextStep", "SameStep", "Disabled"):
        with simulate_gpu() as timer:
            env = gymnasium.make_vec(
                "EUA-v0",
                EUA_ENVS,
                device=META,
                autoreset_mode=mode,
                observation="candidates",
                problem_pool=EUA_POOL_SIZE,
            )
            env.reset(seed=0)
            actions = torch.zeros(EUA_ENVS, dtype=torch.int64, device=META)
            host_time = timer.measure_calls(partial(_step_eua_env, env, actions), call_count=100)
        print_host_time(f"autoreset_mode={mode}", host_time, EUA_ENVS, "env steps")


def _time_mlp(label: str, problem_pool: int | None) -> None:
    config = PolicyTraining(device_step=True, problem_pool=problem_pool, validation_instances=1)
    config = config.resolve_defaults(META)
    assert config.batch_size is not None and config.samples is not None
    # No step is taken to be forced, so the rollout has the most blocks that it can have.
    block_count = math.ceil(EUA_EPISODE_STEPS / BLOCK_STEPS)
    end_flags = itertools.cycle([False] * block_count + [True])
    with simulate_gpu() as timer:
        learner = config.build_learner(META)
        step_indices = itertools.count()
        read_end_flag = learner.worker.have_episodes_ended
        # The read is counted, and returns False.
        with patch.object(
            learner.worker, "have_episodes_ended", lambda: read_end_flag() or next(end_flags)
        ):
            host_time = timer.measure_calls(lambda: learner.step(next(step_indices)), call_count=5)
    step_count = config.batch_size * config.samples * EUA_EPISODE_STEPS
    print_host_time(label, host_time, step_count, "env steps")


def time_mlp() -> None:
    """a step of mlp with --device-step: 64 × 128 episodes of EUA-v0, forced steps included"""
    _time_mlp("new instances in each step", None)
    _time_mlp("a pool of 4,096 instances", EUA_POOL_SIZE)


def _time_station_env(label: str, problem_pool: int | None = None) -> None:
    with simulate_gpu() as timer:
        env = StationVectorEnv(STATION_ENVS, device=META, problem_pool=problem_pool)
        actions = torch.zeros_like(env.reset(0).clients)

        def step_env() -> None:
            env.step(actions)
            if env.truncated:
                env.reset()

        host_time = timer.measure_calls(step_env, env.config.max_cycles)
    print_host_time(label, host_time, actions.numel(), "agent-steps")


def time_station_env() -> None:
    """StationVectorEnv.step with 1,024 × 100 clients, resets included"""
    _time_station_env("new traces at each reset")
    _time_station_env("a pool of 4,096 traces", STATION_POOL_SIZE)


def _time_ippo(label: str, config: IPPOTraining) -> None:
    config = config.resolve_defaults(META)
    assert config.num_envs is not None and config.rounds is not None
    with simulate_gpu() as timer:
        learner = config.build_learner(META)
        env_config = learner.collectors[0].env.config
        step_indices = itertools.count()
        steps_per_episode = env_config.max_cycles // config.rounds
        host_time = timer.measure_calls(lambda: learner.step(next(step_indices)), steps_per_episode)
    sample_count = config.num_envs * config.rounds * env_config.n_clients
    print_host_time(label, host_time, sample_count, "samples")


def time_ippo() -> None:
    """IPPO's step with --device-step: 32 rounds of 1,024 × 100 clients, resets included"""
    _time_ippo("new traces at each reset", IPPOTraining(device_step=True))
    pooled_config = IPPOTraining(device_step=True, problem_pool=STATION_POOL_SIZE)
    _time_ippo("a pool of 4,096 traces", pooled_config)


def time_dsam() -> None:
    """DSAM's paper preset with --device-step; the nodes are counted without torch.compile"""
    config = replace(PRESETS["paper"], device_step=True).resolve_defaults(META)
    with patch.object(DeviceLearner, "_prepare_validation_batches", return_value=[]):
        learner = DeviceLearner(config, DSAM(config.model), META)
    # Meta tensors have no fused Adam. The unfused one has more nodes, and reads its learning rate.
    learner.optimizer.param_groups[0]["lr"] = config.learning_rate
    with simulate_gpu() as timer:
        host_time = timer.measure_calls(lambda: learner.step(0), call_count=10)
    n_users = config.make_simulator().scenario.sample(0).n_users
    decision_count = config.batch_size * config.samples * n_users
    print_host_time("100 instances of 500 users", host_time, decision_count, "decisions")


if __name__ == "__main__":
    run_sections(__doc__, time_eua_env, time_mlp, time_station_env, time_ippo, time_dsam)
