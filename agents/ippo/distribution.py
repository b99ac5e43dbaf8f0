"""The built-in actor's action distribution, as kernels over samples, with its exact gradient.

The actor has three outputs per client: the log-odds of uploading, the log of a weight on distance,
and a bias for the last station. One set of weights therefore serves any number of stations. In
torch, the same arithmetic on rows of a dozen actions costs more than the networks.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy import float32
from torch import Tensor

from agents.ippo.inputs import DISTANCE_OFFSET, UPLOAD_OFFSET
from edgegym.backends import TorchBackend, is_cuda_compiler_installed
from edgegym.jit import get_thread_count, get_thread_index, inline, jit_without_allocation

UPLOAD, DISTANCE_WEIGHT, LAST_STATION_BIAS = range(3)
MAX_LOG_WEIGHT = 8.0
MIN_EXPONENT = -20.0  # A station whose score is this far below the best has probability 0.
# Columns of the statistics: two values, then the gradient of each in the three outputs.
LOG_PROB, ENTROPY, LOG_PROB_GRADIENT, ENTROPY_GRADIENT, N_STATISTICS = 0, 1, 2, 5, 8


@inline
def _score_station(
    row: np.ndarray, m: int, station: int, weight: float32, bias: float32
) -> float32:
    column = DISTANCE_OFFSET + station
    return row[column + 2 * m] + bias * row[column + m] - weight * row[column]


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
    m, is_sampling = (inputs.shape[1] - DISTANCE_OFFSET) // 3, len(uniform_samples) == len(actions)
    for index in range(first + get_thread_index(), end, get_thread_count()):
        row, result, one = inputs[index], statistics[index], float32(1)
        log_weight, bias = outputs[index, DISTANCE_WEIGHT] + one, outputs[index, LAST_STATION_BIAS]
        weight = math.exp(min(log_weight, float32(MAX_LOG_WEIGHT)))
        log_odds = row[UPLOAD_OFFSET] + float32(2) * outputs[index, UPLOAD]
        tail = math.exp(-min(abs(log_odds), float32(80)))
        log_upload = min(log_odds, float32(0)) - math.log(one + tail)
        log_idle = min(-log_odds, float32(0)) - math.log(one + tail)
        upload = (one if log_odds > 0 else tail) / (one + tail) * float32(log_odds > -80)
        idle = (tail if log_odds > 0 else one) / (one + tail) * float32(log_odds < 80)

        peak = _score_station(row, m, 0, weight, bias)  # type: ignore[arg-type]
        for station in range(1, m):
            peak = max(peak, _score_station(row, m, station, weight, bias))  # type: ignore[arg-type]
        # Sums under the unnormalized softmax of the score s, the distance d and the last flag f.
        total = sum_s = sum_d = sum_f = sum_sd = sum_sf = float32(0)
        for station in range(m):
            score = _score_station(row, m, station, weight, bias) - peak  # type: ignore[arg-type]
            if score > MIN_EXPONENT:
                mass = math.exp(score)
                distance = mass * row[DISTANCE_OFFSET + station]
                flag = mass * row[DISTANCE_OFFSET + m + station]
                total, sum_s, sum_d, sum_f = (
                    total + mass,
                    sum_s + mass * score,
                    sum_d + distance,
                    sum_f + flag,
                )
                sum_sd, sum_sf = sum_sd + score * distance, sum_sf + score * flag
        if is_sampling:
            remainder, action = (one - uniform_samples[index] - idle) * total, 0
            for station in range(m if remainder > 0 and upload > 0 else 0):
                score = _score_station(row, m, station, weight, bias) - peak  # type: ignore[arg-type]
                if score > MIN_EXPONENT and remainder > 0:
                    remainder, action = remainder - upload * math.exp(score), station + 1
            actions[index] = action

        log_total, mean_s = math.log(total), sum_s / total
        mean_d, mean_f = sum_d / total, sum_f / total
        slope = -weight * float32(log_weight < MAX_LOG_WEIGHT)
        result[ENTROPY] = upload * (log_total - mean_s - log_upload) - idle * log_idle
        result[ENTROPY_GRADIENT + UPLOAD] = 2 * upload * idle * (log_total - mean_s - log_odds)
        result[ENTROPY_GRADIENT + DISTANCE_WEIGHT] = (
            upload * slope * (mean_s * mean_d - sum_sd / total)
        )
        result[ENTROPY_GRADIENT + LAST_STATION_BIAS] = upload * (mean_s * mean_f - sum_sf / total)
        station = actions[index] - 1
        if station < 0:
            result[LOG_PROB], result[LOG_PROB_GRADIENT + UPLOAD] = log_idle, -2 * upload
            result[LOG_PROB_GRADIENT + DISTANCE_WEIGHT] = 0
            result[LOG_PROB_GRADIENT + LAST_STATION_BIAS] = 0
        else:
            score = _score_station(row, m, station, weight, bias) - peak  # type: ignore[arg-type]
            distance, flag = row[DISTANCE_OFFSET + station], row[DISTANCE_OFFSET + m + station]
            result[LOG_PROB] = log_upload + score - log_total
            result[LOG_PROB_GRADIENT + UPLOAD] = 2 * idle
            result[LOG_PROB_GRADIENT + DISTANCE_WEIGHT] = slope * (distance - mean_d)
            result[LOG_PROB_GRADIENT + LAST_STATION_BIAS] = flag - mean_f


def launch_on_tensors(kernel: Any, count: int, *arguments: Any) -> None:
    """Run a kernel on contiguous tensors. Without the CUDA compiler, it runs on host copies."""
    device = arguments[0].device
    if device.type != "cpu" and (device.type == "meta" or is_cuda_compiler_installed()):
        TorchBackend(device).bind_kernel(kernel, count, *arguments)()
        return
    host = [value.cpu().numpy() if isinstance(value, Tensor) else value for value in arguments]
    kernel(0, count, *host)
    for value, array in zip(arguments, host, strict=True):
        if device.type != "cpu" and isinstance(value, Tensor):
            value.copy_(torch.from_numpy(array))


def compute_statistics(
    outputs: Tensor, inputs: Tensor, actions: Tensor, uniform_samples: Tensor | None = None
) -> Tensor:
    """Return (n, N_STATISTICS) for actions (n,), which uniform_samples (n,) first overwrites."""
    statistics = inputs.new_empty(len(actions), N_STATISTICS)
    if uniform_samples is None:
        uniform_samples = inputs.new_empty(len(actions) + 1)
    arrays = (outputs.detach().float().contiguous(), inputs.contiguous(), uniform_samples)
    launch_on_tensors(evaluate_distribution, len(actions), *arrays, actions, statistics)
    return statistics


class EvaluateActions(torch.autograd.Function):
    """Maps outputs (n, 3), inputs and actions (n,) to (n,) log-probabilities and entropies."""

    @staticmethod
    def forward(
        ctx: Any, outputs: Tensor, inputs: Tensor, actions: Tensor
    ) -> tuple[Tensor, Tensor]:
        statistics = compute_statistics(outputs, inputs, actions)
        ctx.save_for_backward(statistics)
        return statistics[:, LOG_PROB].clone(), statistics[:, ENTROPY].clone()

    @staticmethod
    def backward(ctx: Any, log_prob_gradient: Tensor, entropy_gradient: Tensor) -> tuple[Any, ...]:
        (statistics,) = ctx.saved_tensors
        gradient = statistics[:, LOG_PROB_GRADIENT:ENTROPY_GRADIENT] * log_prob_gradient[:, None]
        return (
            gradient.addcmul_(statistics[:, ENTROPY_GRADIENT:], entropy_gradient[:, None]),
            None,
            None,
        )
