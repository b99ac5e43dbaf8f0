"""Envs on a torch device against the NumPy envs: on the CPU, and on a GPU if there is one."""

from contextlib import nullcontext
from unittest.mock import Mock

import gymnasium
import numba
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode

from agents.ippo.config import IPPOTraining
from agents.ippo.distribution import evaluate_distribution
from agents.ippo.inputs import compute_inputs
from agents.mlp import MLPPolicy
from agents.reinforce.rollout import RolloutWorker, sample_actions
from edgegym.backends import TorchBackend
from edgegym.cuda_launch import PreparedLaunch
from eua_gym import LinearObjective, RandomCityGenerator
from eua_gym.online.credit import discount_rewards
from eua_gym.pool_kernel import prepare_actions
from eua_gym.protocols import RolloutConfig
from eua_gym.static.dense_credit import write_coverage, write_linear_rewards
from station_gym import StationVectorEnv
from station_gym.kernels import step_envs
from station_gym.pool import pick_rows

REQUIRES_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=REQUIRES_CUDA)]
SHORT_TRACE = {"n_users": 60, "n_slots": 12}
EUA_CASES = [
    ("EUA-v0", {"n_users": 40, "reward": "dense", "observe_users": True}),
    (
        "EUA-v0",
        {
            "n_users": 40,
            "observation": "candidates",
            "objective": LinearObjective(distance_cost=0.01),
        },
    ),
    (
        "EUA-v0",
        {"generator": RandomCityGenerator(), "observation": "candidates", "order": "arrival"},
    ),
    ("EUA-Mobile-v0", SHORT_TRACE | {"observation": "candidates", "observe_duration": True}),
    ("EUA-Online-v0", SHORT_TRACE),
    ("EUA-v0", {"n_users": 40, "observation": "candidates", "problem_pool": 5}),
    ("EUA-Online-v0", SHORT_TRACE | {"problem_pool": 5, "max_episode_steps": 50}),
]


def assert_equal_on_host(actual, expected):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        actual, expected = tuple(actual.values()), tuple(expected.values())
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_equal_on_host(*pair)
    else:
        np.testing.assert_allclose(actual.cpu().numpy(), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("env_id", "options"), EUA_CASES)
def test_eua_device_env_matches_numpy_env(device, env_id, options):
    on_device, on_host = (
        gymnasium.make_vec(env_id, 35, device=d, **options) for d in (device, None)
    )
    actual, expected, rng = on_device.reset(seed=0), on_host.reset(seed=0), np.random.default_rng(0)
    for _ in range(130):
        assert_equal_on_host(actual, expected)
        mask = expected[0]["action_mask"]
        actions = ((mask + 0.01) * rng.random(mask.shape)).argmax(1)
        actual, expected = (
            on_device.step(torch.tensor(actions, device=device)),
            on_host.step(actions),
        )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("objective", [None, LinearObjective(distance_cost=0.002)])
def test_static_local_credit_on_a_device_matches_the_hosts(device, objective):
    """The cities differ in size, and the second batch leaves stale rows of the first."""
    options = {"generator": RandomCityGenerator(), "observation": "candidates"}
    prototype = gymnasium.make("EUA-v0", objective=objective, **options).unwrapped.simulator
    instances = [prototype.scenario.sample(seed) for seed in range(3)]
    tables = []
    for simulator_device in (device, None):
        simulator = prototype.replicate(3 * 4, simulator_device, RolloutConfig(samples=4))
        backend = simulator.backend
        rng = np.random.default_rng(0)
        for batch in (instances, instances[::-1]):
            simulator.reset(batch)
            while not simulator.state.terminated.all():
                mask = backend.to_numpy(simulator.state.action_mask)
                actions = (mask * rng.random(mask.shape)).argmax(1)
                simulator.state.actions[:] = backend.from_numpy(actions)
                simulator.step()
        tables.append(simulator.compute_local_returns(1.0))
    actual, expected = tables
    for index, instance in enumerate(batch):
        steps = (index, slice(None), slice(instance.n_users))
        assert_equal_on_host(actual[steps], expected[steps])


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=REQUIRES_CUDA)])
@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_pooled_env_never_waits_for_the_host_at_a_reset(device, mode):
    options = {"n_users": 3, "problem_pool": 2, "autoreset_mode": mode}
    envs = gymnasium.make_vec("EUA-v0", 4, device=device, **options)
    observation, _ = envs.reset(seed=0)
    envs.step(observation["action_mask"].argmax(1))
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(9):
            observation, _, terminated, *_ = envs.step(observation["action_mask"].argmax(1))
            if mode == AutoresetMode.DISABLED:
                observation, _ = envs.reset(options={"reset_mask": terminated})
    finally:
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("default")
    assert observation["action_mask"].device.type == device


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "options",
    [
        {"departure_rate": 0.05},
        {"scenario": "uniform", "bandwidths": (0.2, 0.6)},
        {"departure_rate": 0.05, "problem_pool": 9},
    ],
)
def test_station_device_env_matches_numpy_env(device, options):
    on_device, on_host = (
        StationVectorEnv(35, device=d, n_clients=30, max_cycles=60, **options)
        for d in (device, None)
    )
    actual, expected, rng = on_device.reset(0), on_host.reset(0), np.random.default_rng(0)
    while not on_host.truncated:
        assert_equal_on_host(actual, expected)
        actions = rng.integers(11, size=(35, 30)) * (rng.random((35, 30)) < 0.4)
        actual, expected = (
            on_device.step(torch.tensor(actions, device=device)),
            on_host.step(actions),
        )
    assert on_device.metrics()[3].alpha == on_host.metrics()[3].alpha


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=REQUIRES_CUDA)])
def test_steps_never_wait_for_the_host_within_an_episode(device):
    """A meta tensor raises if it is read, and so does a CUDA tensor in the debug mode."""
    eua, station = (
        gymnasium.make_vec("EUA-v0", 4, device=device, observation="candidates"),
        StationVectorEnv(2, device=device),
    )
    observation, step = eua.reset(seed=0)[0], station.reset(0)
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        for _ in range(3):
            observation = eua.step(observation["action_mask"].argmax(1))[0]
            step = station.step(step.masks.argmax(2))
    finally:
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("default")
    assert observation["candidates"].device.type == step.observations.device.type == device


@REQUIRES_CUDA
def test_pooled_station_reset_never_synchronizes():
    env = StationVectorEnv(2, device="cuda", problem_pool=3)
    env.reset(0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        env.reset()
        env.reset(2**61)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert env.simulator.data.keys.tolist() == [trace.key for trace in env.simulator.traces]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64])
def test_negative_tensor_actions_become_too_large(device, dtype):
    values = [torch.iinfo(dtype).min, -2, -1, 0, 5, 9]
    actions = torch.tensor(values, dtype=dtype, device=device)
    converted = TorchBackend(device).convert_actions(actions, (6,), max_action=5)
    assert converted.dtype == torch.int64
    assert converted.tolist() == [6, 6, 6, 0, 5, 9]
    assert actions.tolist() == values


def test_prepared_launch_processes_arguments_only_to_load_and_to_capture(monkeypatch):
    cuda = Mock(device=nullcontext, stream=nullcontext)
    cuda.current_stream().cuda_stream = "current"
    cuda.Stream().cuda_stream = "capture"
    cuda.is_current_stream_capturing.return_value = False
    monkeypatch.setattr(torch, "cuda", cuda)
    streams = []
    launch = PreparedLaunch(streams.append, torch.device("cuda"))
    for _ in range(5):
        launch()
    assert streams == ["current", "capture"]
    assert launch.graph.replay.call_count == 4
    cuda.is_current_stream_capturing.return_value = True
    launch()
    assert streams == ["current", "capture", "current"]
    assert launch.graph.replay.call_count == 4


@REQUIRES_CUDA
def test_prepared_launch_runs_once_on_any_stream_and_in_another_graph():
    env = StationVectorEnv(2, device="cuda")
    env.reset(0)
    launch_step = env.simulator.launch_step
    with torch.inference_mode():
        launch_step()
    launch_step()
    assert env.simulator._bound_kernel.graph is not None
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        launch_step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        launch_step()
    assert env.simulator.state.round_index.tolist() == [3, 3]
    graph.replay()
    graph.replay()
    assert env.simulator.state.round_index.tolist() == [5, 5]


def test_training_steps_run_on_the_meta_device():
    meta, env = torch.device("meta"), gymnasium.make("EUA-v0", observation="candidates").unwrapped
    worker = RolloutWorker(
        MLPPolicy(env.observation_space).to(meta),
        env.simulator.replicate(4, meta, RolloutConfig(samples=2)),
        meta,
    )
    worker.start_episodes([env.scenario.sample(0)] * 2, np.arange(4), ("step_index",))
    assert worker.step_block() == len(worker.block["actions"])
    learner = (
        IPPOTraining(num_envs=2, rounds=3, minibatches=2, device_step=True)
        .resolve_defaults(meta)
        .build_learner(meta)
    )
    loss, _ = learner.compute_loss(learner.build_batch(learner.collect_rollouts(0)), 0.1)
    assert loss.is_meta


def get_kernel_and_arguments(name):
    floats, integers = np.zeros((1, 1), np.float32), np.zeros(1, np.int64)
    if name == "station":
        simulator = StationVectorEnv().simulator
        return step_envs, (simulator.data, simulator.state, simulator.settings)
    if name in ("pool", "linear_rewards", "coverage"):
        envs = gymnasium.make_vec("EUA-v0", 2, problem_pool=1)
        data = envs.simulator.data
        state = envs.simulator.state
        pool_arguments = (envs._resets.state, state.actions, state.terminated, integers, 0, 0)
        return {
            "pool": (prepare_actions, pool_arguments),
            "linear_rewards": (write_linear_rewards, (data, state, np.zeros((1, 1)))),
            "coverage": (write_coverage, (data, state, 1, np.zeros((1, 1, 1)))),
        }[name]
    if name == "discount":
        simulator = gymnasium.make_vec("EUA-Online-v0", 1, problem_pool=1).simulator
        state = simulator.state
        return discount_rewards, (simulator.data, state, 0.5, 0.5, state.server_rewards)
    if " " in name:
        env = gymnasium.make(name.split()[0], observation=name.split()[1]).unwrapped
        env.reset()
        return env.simulator.get_step_kernel(), (
            env.simulator.data,
            env.simulator.state,
            env.simulator.create_settings(),
        )
    return {
        "sampler": (
            sample_actions,
            (floats, floats.astype(np.int8), integers, integers, integers, floats[0]),
        ),
        "station-pool": (pick_rows, (2**61, 0, 9, integers)),
        "inputs": (compute_inputs, (floats, floats.astype(np.int8), 2, floats)),
        "distribution": (evaluate_distribution, (floats, floats, floats[0], integers, floats)),
    }[name]


@pytest.mark.parametrize(
    "name",
    [
        *(
            f"{env_id} {kind}"
            for env_id in ("EUA-v0", "EUA-Mobile-v0")
            for kind in ("servers", "candidates")
        ),
        "station",
        "station-pool",
        "sampler",
        "inputs",
        "distribution",
        "pool",
        "linear_rewards",
        "coverage",
        "discount",
    ],
)
def test_kernel_compiles_for_sm_80_and_sm_90(name):
    cuda = pytest.importorskip("edgegym.cuda")
    from numba_cuda_mlir.numba_cuda.typing.typeof import typeof

    kernel, arguments = get_kernel_and_arguments(name)
    assert numba.extending.is_jitted(kernel)
    for major in (8, 9):
        signature = tuple(map(typeof, (0, 1, *arguments)))
        ptx, _ = cuda.cuda.compile_ptx(
            cuda.convert_function(kernel.py_func), signature, cc=(major, 0)
        )
        assert f"sm_{major}0" in ptx
