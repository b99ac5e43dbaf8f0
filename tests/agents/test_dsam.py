import itertools

import numpy as np
import pytest
import torch

from agents.dsam.model import DSAM, DSAMModelConfig
from agents.dsam.training import DSAMTraining
from agents.reinforce import fast_math
from agents.reinforce.policy import PolicyAgent, compute_rewards
from agents.seeds import Stream, make_rng
from benchmarks.oracles import dsam as literal
from benchmarks.oracles.eua import make_small_instance
from eua_gym import UtilizationObjective, score

CPU = torch.device("cpu")


def build_model(**options):
    torch.manual_seed(0)
    return DSAM(
        DSAMModelConfig(layers=2, user_width=16, width=24, alpha=0.7, capacity_unit=5, **options)
    )


def compute_gradient(loss, model):
    return torch.cat([part.ravel() for part in torch.autograd.grad(loss, list(model.parameters()))])


def assert_same_gradient(actual, expected):
    assert expected.norm() > 0 and (actual - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("encoder", ["transformer", "linear", "lstm"])
@pytest.mark.parametrize("mask", ["feasible", "coverage"])
def test_equals_the_literal_equations(encoder, mask):
    model = build_model(encoder=encoder, mask=mask)
    instances = [make_small_instance(seed, 40, 7) for seed in range(3)]
    batch = model.prepare_batch(instances, [UtilizationObjective()] * 3)
    noise = np.random.default_rng(0).random((3, 1, 47))

    encoding = model.encode_batch(batch)
    rollouts = model.run_rollouts(batch, encoding, list(noise), record=True)
    actual = torch.cat(model.compute_log_probabilities(batch, encoding, rollouts))[:, :40]
    choices, expected, rewards = literal.run_rollouts(model, instances, noise[:, 0])
    assert (np.concatenate([one.actions for one in rollouts]) == choices).all()
    assert compute_rewards(batch.views, rollouts).ravel() == pytest.approx(rewards.numpy())
    torch.testing.assert_close(actual.exp(), expected.exp(), atol=1e-5, rtol=0)
    weights = torch.randn(3, 40)
    assert_same_gradient(
        compute_gradient((actual * weights).sum(), model),
        compute_gradient((expected * weights).sum(), model),
    )

    model.eval()
    greedy = model.run_rollouts(batch, model.encode_batch(batch))
    assert (
        np.concatenate([one.actions for one in greedy]) == literal.run_rollouts(model, instances)[0]
    ).all()


def test_the_trainers_scst_gradient_is_algorithm_1():
    config = DSAMTraining(
        n_users=40, baseline="scst", samples=1, batch_size=3, entropy=0, validation_instances=1
    )
    torch.manual_seed(0)
    learner = config.resolve_defaults(CPU).build_learner(CPU)
    rngs = [make_rng(Stream.TRAINING, 0, 7, index) for index in range(3)]
    instances = [config.make_simulator().scenario.sample(rng) for rng in rngs]
    expected = literal.compute_scst_loss(
        learner.model, instances, np.stack([rng.random(40) for rng in rngs])
    )
    learner.compute_gradients(7)
    actual = torch.cat([parameter.grad.ravel() for parameter in learner.model.parameters()])
    assert_same_gradient(actual, compute_gradient(expected, learner.model))


@torch.no_grad()
def test_beam_search_keeps_the_likeliest_episodes():
    model, instance = build_model().eval(), make_small_instance(3, 8, 4, capacity=30)
    batch = model.prepare_batch([instance], [UtilizationObjective()])
    encoding = model.encode_batch(batch)
    (sampled,) = model.run_rollouts(
        batch, encoding, [np.random.default_rng(0).random((20_000, 12))], record=True
    )
    likelihoods = model.compute_log_probabilities(batch, encoding, [sampled])[0].sum(1).tolist()
    likelihood = dict(zip(map(tuple, sampled.actions), likelihoods, strict=True))
    (beams,) = model.run_beam_search(batch, encoding, 4000)
    assert len(likelihood) > 8
    assert (
        list(map(tuple, beams.actions[:8]))
        == sorted(likelihood, key=likelihood.get, reverse=True)[:8]
    )


def test_one_set_of_weights_takes_any_size_and_decoding():
    model = build_model()
    for n_users, n_servers in itertools.product((1, 60), (1, 9)):
        instance = make_small_instance(0, n_users, n_servers)
        greedy = PolicyAgent(model).allocate(instance)
        assert (PolicyAgent(model, decoding="beam", width=1).allocate(instance) == greedy).all()
    few, many = (PolicyAgent(model, decoding="sample", width=k).allocate(instance) for k in (1, 64))
    assert score(instance, many).reward > score(instance, few).reward


def test_compiled_tanh_and_exp():
    for x in np.linspace(-40, 40, 4001, dtype=np.float32):
        assert fast_math.compute_tanh(x) == pytest.approx(np.tanh(x), abs=1e-6)
        assert fast_math.compute_negative_exp(-abs(x)) == pytest.approx(np.exp(-abs(x)), abs=1e-6)
