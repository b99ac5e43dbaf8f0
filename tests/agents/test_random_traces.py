"""The training traces of `online`, their own costs, and their weights in the loss."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch

from agents.online.config import OnlineTraining
from agents.reinforce.module_learner import compute_balancing_weights
from eua_gym.online.trace_costs import TraceCosts, TraceWithCosts
from eua_gym.protocols import RolloutConfig
from tests.agents.training_cases import CONFIGS, compute_gradient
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


def test_balancing_gives_long_problems_equal_weight_and_short_ones_less():
    # Three problems with 2 samples each. The last has 1/5 of the 2 * 250 decisions that count.
    env_indices = torch.arange(6).repeat_interleave(torch.tensor([1500, 500, 300, 300, 40, 60]))
    weights = compute_balancing_weights(env_indices, samples=2)
    sums = (env_indices // 2).bincount(weights)
    assert sums.tolist() == pytest.approx(2700 * np.array([1, 1, 0.2]) / 2.2, rel=1e-4)


def test_balance_scales_the_advantages(monkeypatch):
    monkeypatch.setattr("agents.reinforce.module_learner.MIN_BALANCED_DECISIONS", 1)
    device = torch.device("cpu")

    def collect_decisions(balance):
        torch.manual_seed(0)
        config = replace(CONFIGS["online"], balance=balance).resolve_defaults(device)
        return config.build_learner(device).collect_decisions(0)

    plain = collect_decisions(balance=False)
    weights = compute_balancing_weights(plain["env_indices"], CONFIGS["online"].samples)
    assert weights.min() < weights.max()
    expected = plain["advantages"] * weights
    torch.testing.assert_close(collect_decisions(balance=True)["advantages"], expected)


def test_discount_durations_reaches_the_credit():
    """Over very many durations there is no discount, and over very few only one slot counts."""
    cpu = torch.device("cpu")
    for durations, discount in ((1e9, 1.0), (1e-9, 0.0)):
        actual = compute_gradient(replace(CONFIGS["online"], discount_durations=durations), cpu)
        expected = compute_gradient(replace(CONFIGS["online"], discount=discount), cpu)
        torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("mlp", {}, "which is static"),
        ("online", {"baseline": "shared"}, 'without baseline="local"'),
    ],
)
def test_discount_durations_is_refused_without_effect(name, options, message):
    config = replace(CONFIGS[name], discount_durations=2, **options)
    with pytest.raises(ValueError, match=f"discount_durations.*{message}"):
        config.resolve_defaults(torch.device("cpu"))
