"""The stations' load forecast, in channels.

It assumes that each client that has uploaded returns at its deadline, and every w rounds after
that. A laxity above the horizon counts as equal to it. Index profile_offsets[p] + k of a phase
array describes the rounds k, k + p, k + 2p, … from now.
"""

import math

import numpy as np

from edgegym.jit import inline
from station_gym.state import IDLE, NO_CLIENT, StationData, StationSettings, StationState


@inline
def _sum_phase_loads(
    data: StationData, state: StationState, settings: StationSettings, env: int
) -> float:
    """Write the load that is due in each phase to phase_loads. Return the long-run mean load."""
    phase_loads = state.phase_loads[env]
    horizon = state.forecast.shape[1]
    for index in range(len(phase_loads)):
        phase_loads[index] = 0.0
    load = 0.0
    for slot in range(state.clients.shape[1]):
        if state.clients[env, slot] == NO_CLIENT or state.last_stations[env, slot] == IDLE:
            continue
        bandwidth = state.bandwidths[env, slot]
        laxity = state.laxities[env, slot]
        rounds_left = state.rounds_left[env, slot]
        load += bandwidth / (settings.max_capacity * laxity)
        if rounds_left <= horizon:
            index = data.profile_offsets[min(laxity, horizon)] + rounds_left - 1
            phase_loads[index] += bandwidth / settings.max_capacity
    return load


@inline
def _expand_phase_loads(data: StationData, state: StationState, env: int) -> None:
    """Write forecast: in each round of the horizon, the sum of the phases that contain it."""
    forecast = state.forecast[env]
    for offset in range(len(forecast)):
        forecast[offset] = 0.0
    for period_index in range(len(data.periods)):
        period = data.periods[period_index]
        for phase in range(period):
            phase_load = state.phase_loads[env, data.profile_offsets[period] + phase]
            offset = phase
            while offset < len(forecast):
                forecast[offset] += phase_load
                offset += period


@inline
def _summarize_phases(data: StationData, state: StationState, env: int, period: int) -> None:
    """Write the forecast's peak and mean in each phase k, and their minima over phases 1 to k."""
    forecast = state.forecast[env]
    lowest_peak = math.inf
    lowest_mean = math.inf
    for phase in range(period):
        peak = 0.0
        total = 0.0
        round_count = 0
        offset = phase
        while offset < len(forecast):
            peak = max(peak, forecast[offset])
            total += forecast[offset]
            round_count += 1
            offset += period
        mean = total / round_count
        if phase > 0:
            lowest_peak = min(lowest_peak, peak)
            lowest_mean = min(lowest_mean, mean)
        index = np.uint64(data.profile_offsets[period] + phase)
        state.phase_peaks[env, index] = peak
        state.phase_means[env, index] = mean
        state.lowest_peaks[env, index] = lowest_peak if phase > 0 else peak
        state.lowest_means[env, index] = lowest_mean if phase > 0 else mean


@inline
def compute_load_forecast(
    data: StationData, state: StationState, settings: StationSettings, env: int
) -> float:
    """Write env's forecast and phase arrays, and return the long-run mean load."""
    load = _sum_phase_loads(data, state, settings, env)
    _expand_phase_loads(data, state, env)
    for period_index in range(len(data.periods)):
        _summarize_phases(data, state, env, data.periods[period_index])
    return load
