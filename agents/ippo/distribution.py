"""The built-in actor's action distribution, as kernels over samples, with its exact gradient.

The actor has three outputs per client: the log-odds of uploading, the log of a weight on distance,
and a bias for the last station. One set of weights therefore serves any number of stations. In
torch, the same arithmetic on rows of a dozen actions costs more than the networks.
"""

import math

import numpy as np
import torch
from numpy import float32
from torch import Tensor
from torch.autograd.function import FunctionCtx

from agents.ippo.inputs import DISTANCE_OFFSET, UPLOAD_OFFSET
from edgegym.backends import TorchBackend, is_cuda_compiler_installed
from edgegym.jit import Kernel, get_thread_count, get_thread_index, inline, jit_without_allocation
from station_gym.state import IDLE

# The actor's outputs.
UPLOAD = 0
DISTANCE_WEIGHT = 1
LAST_STATION_BIAS = 2
N_OUTPUTS = 3

# Columns of the statistics: two values, then the gradient of each in the outputs.
LOG_PROB = 0
ENTROPY = 1
LOG_PROB_GRADIENT = 2
ENTROPY_GRADIENT = LOG_PROB_GRADIENT + N_OUTPUTS
N_STATISTICS = ENTROPY_GRADIENT + N_OUTPUTS

MAX_LOG_WEIGHT = 8.0
MAX_LOG_ODDS = 80.0  # Beyond these log-odds, the less likely choice has probability 0.
MIN_EXPONENT = -20.0  # A station whose score is this far below the best has probability 0.


@inline
def _compute_upload_probabilities(log_odds: float32) -> tuple[float, float, float, float]:
    """Return the probabilities of uploading and of idling, and then their logarithms."""
    one = float32(1)
    tail = math.exp(-min(abs(log_odds), float32(MAX_LOG_ODDS)))
    upload = (one if log_odds > 0 else tail) / (one + tail) * float32(log_odds > -MAX_LOG_ODDS)
    idle = (tail if log_odds > 0 else one) / (one + tail) * float32(log_odds < MAX_LOG_ODDS)
    log_upload = min(log_odds, float32(0)) - math.log(one + tail)
    log_idle = min(-log_odds, float32(0)) - math.log(one + tail)
    return upload, idle, log_upload, log_idle  # type: ignore[return-value]


@inline
def _score_station(
    row: np.ndarray, n_stations: int, station: int, weight: float, bias: float
) -> float:
    """Return a station's logit: its mask logit, plus bias if used last, minus weight × distance."""
    column = DISTANCE_OFFSET + station
    return row[column + 2 * n_stations] + bias * row[column + n_stations] - weight * row[column]


@inline
def _sample_station(
    row: np.ndarray,
    n_stations: int,
    weight: float,
    bias: float,
    max_score: float,
    upload: float,
    remainder: float | float32,
) -> int:
    """Return the action at which the cumulative mass, upload × exp(score), reaches remainder."""
    action = IDLE
    if remainder > 0 and upload > 0:
        for station in range(n_stations):
            score = _score_station(row, n_stations, station, weight, bias) - max_score
            if score > MIN_EXPONENT and remainder > 0:
                remainder -= upload * math.exp(score)
                action = station + 1
    return action


@inline
def _evaluate_sample(
    output: np.ndarray,
    row: np.ndarray,
    is_sampling: bool,
    uniform_sample: float32,
    action: int,
    result: np.ndarray,
) -> int:
    """Write one client's result (N_STATISTICS,). Return its action, which is new if is_sampling."""
    n_stations = (len(row) - DISTANCE_OFFSET) // 3
    log_odds = row[UPLOAD_OFFSET] + float32(2) * output[UPLOAD]
    upload, idle, log_upload, log_idle = _compute_upload_probabilities(log_odds)
    log_weight = output[DISTANCE_WEIGHT] + float32(1)
    weight = math.exp(min(log_weight, float32(MAX_LOG_WEIGHT)))
    bias = output[LAST_STATION_BIAS]

    max_score = _score_station(row, n_stations, 0, weight, bias)
    for station in range(1, n_stations):
        max_score = max(max_score, _score_station(row, n_stations, station, weight, bias))
    # Sums over the stations, weighted by their unnormalized softmax. The flag marks the last one.
    total_mass = float32(0)
    score_sum = float32(0)
    distance_sum = float32(0)
    flag_sum = float32(0)
    score_distance_sum = float32(0)
    score_flag_sum = float32(0)
    for station in range(n_stations):
        score = _score_station(row, n_stations, station, weight, bias) - max_score
        if score > MIN_EXPONENT:
            mass = math.exp(score)
            weighted_distance = mass * row[DISTANCE_OFFSET + station]
            weighted_flag = mass * row[DISTANCE_OFFSET + n_stations + station]
            total_mass += mass
            score_sum += mass * score
            distance_sum += weighted_distance
            flag_sum += weighted_flag
            score_distance_sum += score * weighted_distance
            score_flag_sum += score * weighted_flag
    if is_sampling:
        remainder = float32(1) - uniform_sample - idle
        action = _sample_station(
            row, n_stations, weight, bias, max_score, upload, remainder * total_mass
        )

    log_total_mass = math.log(total_mass)
    mean_score = score_sum / total_mass
    mean_distance = distance_sum / total_mass
    mean_flag = flag_sum / total_mass
    station_entropy = log_total_mass - mean_score
    slope = -weight * float32(log_weight < MAX_LOG_WEIGHT)  # of a score in log_weight, per distance
    result[ENTROPY] = upload * (station_entropy - log_upload) - idle * log_idle
    result[ENTROPY_GRADIENT + UPLOAD] = 2 * upload * idle * (station_entropy - log_odds)
    result[ENTROPY_GRADIENT + DISTANCE_WEIGHT] = (
        upload * slope * (mean_score * mean_distance - score_distance_sum / total_mass)
    )
    result[ENTROPY_GRADIENT + LAST_STATION_BIAS] = upload * (
        mean_score * mean_flag - score_flag_sum / total_mass
    )
    if action == IDLE:
        result[LOG_PROB] = log_idle
        result[LOG_PROB_GRADIENT + UPLOAD] = -2 * upload
        result[LOG_PROB_GRADIENT + DISTANCE_WEIGHT] = 0
        result[LOG_PROB_GRADIENT + LAST_STATION_BIAS] = 0
    else:
        chosen = action - 1
        score = _score_station(row, n_stations, chosen, weight, bias) - max_score
        distance = row[DISTANCE_OFFSET + chosen]
        flag = row[DISTANCE_OFFSET + n_stations + chosen]
        result[LOG_PROB] = log_upload + score - log_total_mass
        result[LOG_PROB_GRADIENT + UPLOAD] = 2 * idle
        result[LOG_PROB_GRADIENT + DISTANCE_WEIGHT] = slope * (distance - mean_distance)
        result[LOG_PROB_GRADIENT + LAST_STATION_BIAS] = flag - mean_flag
    return action


@jit_without_allocation
def evaluate_distribution(
    first: int,
    end: int,
    outputs: np.ndarray,
    inputs: np.ndarray,
    uniform_samples: np.ndarray,
    actions: np.ndarray,
    statistics: np.ndarray,
) -> None:
    """Write statistics (n, 8) of actions (n,), given outputs (n, 3) and inputs (n, input size).

    If uniform_samples has length n, the actions are first sampled with it. Otherwise it has n + 1.
    """
    is_sampling = len(uniform_samples) == len(actions)
    for index in range(first + get_thread_index(), end, get_thread_count()):
        action = _evaluate_sample(
            outputs[index],
            inputs[index],
            is_sampling,
            uniform_samples[index],
            actions[index],
            statistics[index],
        )
        if is_sampling:
            actions[index] = action


def launch_on_tensors(
    kernel: Kernel, count: int, first_tensor: Tensor, *rest: Tensor | int
) -> None:
    """Run a kernel on contiguous tensors. Without the CUDA compiler, it runs on host copies."""
    arguments = (first_tensor, *rest)
    device = first_tensor.device
    is_on_host = device.type == "cpu"
    if not is_on_host and (device.type == "meta" or is_cuda_compiler_installed()):
        TorchBackend(device).bind_kernel(kernel, count, *arguments)()
        return
    host_values = [
        value.cpu().numpy() if isinstance(value, Tensor) else value for value in arguments
    ]
    kernel(0, count, *host_values)
    if is_on_host:
        return
    for value, host_value in zip(arguments, host_values, strict=True):
        if isinstance(value, Tensor):
            value.copy_(torch.from_numpy(host_value))


def compute_statistics(
    outputs: Tensor, inputs: Tensor, actions: Tensor, uniform_samples: Tensor | None = None
) -> Tensor:
    """Return (n, N_STATISTICS) for actions (n,), which uniform_samples (n,) first overwrites."""
    statistics = inputs.new_empty(len(actions), N_STATISTICS)
    if uniform_samples is None:
        uniform_samples = inputs.new_empty(len(actions) + 1)
    launch_on_tensors(
        evaluate_distribution,
        len(actions),
        outputs.detach().float().contiguous(),
        inputs.contiguous(),
        uniform_samples,
        actions,
        statistics,
    )
    return statistics


class EvaluateActions(torch.autograd.Function):
    """Maps outputs (n, 3), inputs and actions (n,) to (n,) log-probabilities and entropies."""

    @staticmethod
    def forward(
        ctx: FunctionCtx, outputs: Tensor, inputs: Tensor, actions: Tensor
    ) -> tuple[Tensor, Tensor]:
        statistics = compute_statistics(outputs, inputs, actions)
        ctx.save_for_backward(statistics)
        return statistics[:, LOG_PROB].clone(), statistics[:, ENTROPY].clone()

    @staticmethod
    def backward(
        ctx: FunctionCtx, log_prob_gradient: Tensor, entropy_gradient: Tensor
    ) -> tuple[Tensor, None, None]:
        (statistics,) = ctx.saved_tensors  # type: ignore[attr-defined]
        gradient = statistics[:, LOG_PROB_GRADIENT:ENTROPY_GRADIENT] * log_prob_gradient[:, None]
        gradient.addcmul_(statistics[:, ENTROPY_GRADIENT:], entropy_gradient[:, None])
        return gradient, None, None
