"""The generic rollout: any torch module on any EUA simulator, on the CPU or a GPU."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from agents.reinforce.decisions import DecisionRecorder
from agents.training.devices import GraphedFunction
from edgegym.jit import get_thread_count, get_thread_index, jit_without_allocation
from edgegym.rng import random_uniform
from edgegym.structs import Array
from edgegym.user_code import UserCodeError, get_callable_name
from eua_gym.observation import drop_appended_columns
from eua_gym.protocols import Problem
from eua_gym.simulator import Simulator

BLOCK_STEPS = 64  # Steps per CUDA graph, and between checks for the end of all episodes.
GREEDY = -1  # The key of an env that takes the argmax.
LOG_PROB_TOLERANCE = 2e-3  # For rounding that depends on the batch size.
CUDA_LOG_PROB_TOLERANCE = 2e-2  # cuDNN may use TF32.
LOGIT_TOLERANCE = 1e-5  # Relative to the largest logit.
INVALID_LOGITS = -1  # The counter of an env after a NaN logit or no finite legal one.


@jit_without_allocation
def sample_actions(
    first: int,
    end: int,
    logits: np.ndarray,
    masks: np.ndarray,
    keys: np.ndarray,
    counters: np.ndarray,
    actions: np.ndarray,
    log_probs: np.ndarray,
) -> None:
    """Sample each env's action from its masked logits (num_envs, n_actions), by key and counter."""
    for env in range(first + get_thread_index(), end, get_thread_count()):
        best = masks.shape[1] - 1
        peak = -math.inf
        total = 0.0
        has_nan = False
        for action in range(masks.shape[1]):
            has_nan |= logits[env, action] != logits[env, action]
            if masks[env, action] and logits[env, action] > peak:
                best = action
                peak = logits[env, action]
        if has_nan or abs(peak) == math.inf:
            counters[env] = INVALID_LOGITS
        if keys[env] != GREEDY and counters[env] != INVALID_LOGITS:
            for action in range(masks.shape[1]):
                if masks[env, action]:
                    total += math.exp(logits[env, action] - peak)
            remainder = total * random_uniform(keys[env], counters[env], 0)
            for action in range(masks.shape[1]):
                if masks[env, action] and remainder >= 0:
                    best = action
                    remainder -= math.exp(logits[env, action] - peak)
            log_probs[env] = logits[env, best] - peak - math.log(total)
            counters[env] += 1
        actions[env] = best


def call_module(
    module: nn.Module, observation: dict[str, Tensor], candidate_columns: int | None = None
) -> Tensor:
    """Return the module's (batch, n_actions) logits, or raise an error that names the module.

    The module gets the first candidate_columns columns of each candidate, or all if that is None.
    """
    shape = observation["action_mask"].shape
    inputs = drop_appended_columns(observation, candidate_columns)
    if "candidates" in inputs:
        inputs["candidates"] = inputs["candidates"].contiguous()
    logits = module(inputs)
    if not isinstance(logits, Tensor) or logits.shape != shape:
        actual = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else type(logits)
        raise UserCodeError(
            f"{get_callable_name(module)}.forward must return logits of shape (batch, n_actions) = "
            f"{tuple(shape)}, got {actual}"
        )
    return logits


def make_nan_error(module: nn.Module) -> UserCodeError:
    return UserCodeError(
        f"{get_callable_name(module)}.forward returned a NaN or infinite logit; in training, a "
        "lower learning rate may help"
    )


def make_state_error(module: nn.Module, symptom: str) -> UserCodeError:
    return UserCodeError(
        f"{get_callable_name(module)} {symptom}. The update runs on shuffled batches, so forward "
        "must keep no state between calls, be deterministic, and treat each row on its own. For a "
        "recurrent policy, train on the env with sb3-contrib's RecurrentPPO or with TorchRL."
    )


def check_log_probabilities(
    module: nn.Module, expected: Tensor, actual: Tensor, max_logit: float = 0.0
) -> None:
    """Raise UserCodeError unless the (n,) log-probabilities of a rollout recur before an update."""
    tolerance = CUDA_LOG_PROB_TOLERANCE if actual.is_cuda else LOG_PROB_TOLERANCE
    differences = (actual - expected).abs()
    if (differences > tolerance + LOGIT_TOLERANCE * max_logit).any():
        raise make_state_error(
            module,
            f"gives the same observations other probabilities in the update than in the rollout "
            f"(their logarithms differ by up to {differences.max():.3g})",
        )


class RolloutWorker:
    """Plays whole episodes of a simulator with a module, and optionally records the decisions.

    The module's observation is a dict of tensors, with a bool "action_mask".
    """

    def __init__(
        self,
        module: nn.Module,
        simulator: Simulator,
        device: torch.device,
        candidate_columns: int | None = None,
    ) -> None:
        self.module = module
        self.candidate_columns = candidate_columns
        self.simulator = simulator
        self.device = device
        backend = simulator.backend
        num_envs = simulator.num_envs
        self.logits = backend.allocate_zeros((num_envs, simulator.action_count), np.float32)
        self.keys = backend.allocate_zeros((num_envs,), np.int64)
        self.counters = backend.allocate_zeros((num_envs,), np.int64)
        self.log_probs = backend.allocate_zeros((num_envs,), np.float32)
        self._bound_state: object = None

    def _bind_state(self, recorded_fields: Sequence[str] | None) -> None:
        """Create the views, kernels and graph that hold the addresses of the simulator's arrays."""
        simulator = self.simulator
        backend = simulator.backend
        state = simulator.state
        self._bound_state = state
        self.observation = {key: torch.as_tensor(a) for key, a in simulator.buffers.items()}
        self.observation["action_mask"] = self.observation["action_mask"].view(torch.bool)
        self.logit_tensor = torch.as_tensor(self.logits)
        self.launch_sampler = backend.bind_kernel(
            sample_actions,
            simulator.num_envs,
            self.logits,
            state.action_mask,
            self.keys,
            self.counters,
            state.actions,
            self.log_probs,
            min_items_per_thread=4096,
        )
        self.sources: dict[str, Array] = {}
        if recorded_fields is not None:
            names = ("actions", "terminated", *recorded_fields)
            self.sources = {name: getattr(state, name) for name in names} | simulator.buffers
            self.sources["log_probs"] = self.log_probs
        self.block = {
            name: (np.empty if backend.device is None else array.new_empty)(
                (BLOCK_STEPS, *array.shape), dtype=array.dtype
            )
            for name, array in self.sources.items()
        }
        self.run_block = GraphedFunction(self.step_block, backend.device)

    def step_block(self) -> int:
        """Take up to BLOCK_STEPS steps in every env, and return their number."""
        simulator = self.simulator
        is_on_host = simulator.backend.device is None
        for step in range(BLOCK_STEPS):
            if is_on_host and simulator.state.terminated.all():
                return step
            observation = self.observation
            if is_on_host and self.device.type != "cpu":
                observation = {key: value.to(self.device) for key, value in observation.items()}
            self.logit_tensor.copy_(call_module(self.module, observation, self.candidate_columns))
            self.launch_sampler()
            for name, array in self.sources.items():
                self.block[name][step] = array
            simulator.launch_step()
        return BLOCK_STEPS

    def start_episodes(
        self,
        problems: Sequence[Problem] | np.ndarray,
        keys: np.ndarray | None,
        recorded_fields: Sequence[str] | None,
    ) -> None:
        simulator = self.simulator
        if isinstance(problems, np.ndarray):
            simulator.reset_to_rows(problems)
        else:
            simulator.reset(problems)
        if simulator.state is not self._bound_state:
            self._bind_state(recorded_fields)
        self.keys[:] = GREEDY if keys is None else simulator.backend.from_numpy(keys)
        self.counters[:] = 0

    @torch.no_grad()
    def run_episodes(
        self,
        problems: Sequence[Problem] | np.ndarray,
        keys: np.ndarray | None = None,
        recorded_fields: Sequence[str] | None = None,
    ) -> dict[str, Tensor]:
        """Play all episodes: greedily, or by sampling with keys (num_envs,).

        problems has one for each group of envs, or is (n_groups,) rows of the simulator's pool.

        If recorded_fields names fields of the simulator's state, return them with the observation,
        "actions", "log_probs" and "env_indices", for select_decisions to read.
        """
        self.start_episodes(problems, keys, recorded_fields)
        recorder = DecisionRecorder(self.simulator.num_envs, self.device)
        self._record_block(recorder, 0)  # So every field exists, even without any decision.
        while not self.have_episodes_ended():
            self._record_block(recorder, self.run_block())
        if (self.counters == INVALID_LOGITS).any():
            raise make_nan_error(self.module)
        return recorder.get_decisions()

    def have_episodes_ended(self) -> bool:
        return bool(self.simulator.state.terminated.all())

    def _record_block(self, recorder: DecisionRecorder, step_count: int) -> None:
        if self.block:
            steps = {name: torch.as_tensor(a)[:step_count] for name, a in self.block.items()}
            recorder.record_steps(steps)
