"""The training traces of `online`, and their own costs."""

import gymnasium
import numpy as np
import pytest

from agents.online.config import OnlineTraining
from eua_gym.online.trace_costs import TraceCosts, TraceWithCosts
from eua_gym.protocols import RolloutConfig
from tests.eua_gym.test_online_env import make_trace


def play_first_legal_actions(traces, **costs):
    """Return each trace's final return and credit, and the observations of all its steps."""
    env = gymnasium.make("EUA-Online-v0", observation="candidates", **costs)
    rollout = RolloutConfig(record_credit=True)
    simulator = env.unwrapped.simulator.replicate(len(traces), rollout=rollout)
    simulator.reset(traces)
    state = simulator.state
    history = []
    while not state.terminated.all():
        history += [state.candidates.copy(), state.context.copy()]
        state.actions[:] = state.action_mask.argmax(axis=1)
        simulator.step()
    history += [simulator.compute_returns(), state.server_rewards]
    return [np.concatenate([array[env].ravel() for array in history]) for env in range(len(traces))]


def test_own_costs_equal_the_options_of_an_env_for_that_trace_alone():
    trace = make_trace(0, True)
    costs = TraceCosts(migration_cost=7, distance_cost=0.004, rejection_cost=11)
    actual, plain = play_first_legal_actions([TraceWithCosts.from_trace(trace, costs), trace])
    np.testing.assert_array_equal(actual, play_first_legal_actions([trace], **costs._asdict())[0])
    np.testing.assert_array_equal(plain, play_first_legal_actions([trace])[0])
    assert not np.array_equal(actual, plain)


@pytest.mark.parametrize(
    ("settings", "has_own_costs"),
    [
        ({}, True),
        ({"generator_version": 1}, False),
        ({"env_options": {"migration_cost": 10}}, False),
    ],
)
def test_training_traces_have_own_costs_unless_an_option_sets_them(settings, has_own_costs):
    scenario = OnlineTraining(**settings).make_simulator().scenario
    traces = [scenario.sample(seed) for seed in range(8)]
    assert any(isinstance(trace, TraceWithCosts) for trace in traces) == has_own_costs
