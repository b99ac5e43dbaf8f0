import math
from collections import Counter
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import logsigmoid

import agents
from agents.ippo.advantages import compute_gae
from agents.ippo.config import IPPOTraining
from agents.ippo.distribution import LAST_STATION_BIAS, EvaluateActions, compute_statistics
from agents.ippo.inputs import LAST_STATION_EXCESS, N_FEATURES
from agents.ippo.model import ActorCritic, ActorCriticConfig
from agents.registry import SCHEDULERS
from agents.station.optimum import compute_min_cost
from agents.training import train
from edgegym.user_code import UserCodeError
from station_gym import SCENARIOS, Config, StationVectorEnv, get_distances

CPU = torch.device("cpu")


@pytest.mark.parametrize("name", SCHEDULERS)
def test_schedules_are_collision_free_and_as_tight_as_promised(name):
    scheduler = agents.load(name, n_clients=40)
    rng = np.random.default_rng(0)
    laxities = {}
    for now in range(250):
        if name == "no-reallocation" and now < 60:
            departure_rate = 0
        else:
            departure_rate = rng.choice([0, 0.03, 0.3], p=[0.3, 0.65, 0.05])
        laxities = {client: w for client, w in laxities.items() if rng.random() >= departure_rate}
        laxities |= {f"{now}.{k}": int(2 ** rng.uniform(0, 9)) for k in range(rng.integers(4))}
        scheduler.update_schedule(laxities)
        loads = Counter()
        for client, w in laxities.items():
            period = 2 ** math.floor(math.log2(w))
            boundary = scheduler.get_class_boundary(period)
            loads[boundary] += 1 / period
            assert scheduler.forests[boundary].client_nodes[client].period == period
        for forest in scheduler.forests.values():
            for a, b in combinations(forest.client_nodes.values(), 2):
                assert a.channel != b.channel or (a.phase - b.phase) % min(a.period, b.period)
        if name != "no-reallocation" or now < 60:
            assert scheduler.series["reserved"][-1] == sum(map(math.ceil, loads.values()))
    assert (sum(scheduler.series["move_cost"]) == 0) == (name == "no-reallocation")


def test_the_authors_cases():
    for name, channels in (("cpr-constant", 7), ("cpr-logarithmic", 5), ("cpr-linear", 3)):
        scheduler = agents.load(name)
        scheduler.update_schedule({str(k): 2**k for k in range(1, 8)})
        assert scheduler.series["reserved"] == [channels]
        scheduler.reset()
        scheduler.update_schedule(dict.fromkeys("abcde", 4))
        scheduler.update_schedule(dict.fromkeys("bcde", 4))
        assert scheduler.series == {
            "reserved": [2, 1],
            "move_cost": [0, 0.25],
            "departed_weight": [0, 0.25],
        }
    boundaries = {agents.load("cpr-logarithmic").get_class_boundary(2**k) for k in range(17)}
    assert sorted(boundaries) == [1, 2, 4, 8, 32, 128, 1024, 8192, 65536]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_no_agent_misses_a_deadline(scenario):
    options = {
        "scenario": scenario,
        "n_clients": 30,
        "max_cycles": 200,
        "laxities": (1, 2, 3, 7, 16, 40),
    }
    options |= {"departure_rate": 0.02} if scenario == "mobile" else {}
    names = [*SCHEDULERS, "deadline", "always", "random-station", "ippo"]
    rows = agents.evaluate(names, "station", 2, **options).rows
    assert rows["deadline_misses"].max() == 0
    assert (rows["extra_transmissions"].max() > 0) == (scenario != "static")


@pytest.mark.parametrize(("scenario", "maximum"), [("static", 1.1), ("mobile", 1.25)])
def test_shipped_policy_spreads_the_load(scenario, maximum):
    summary = agents.evaluate(["ippo", "deadline"], "station", 4, scenario=scenario).summary()
    assert summary.loc["ippo", "alpha"] < maximum < summary.loc["deadline", "alpha"]
    assert summary.loc["ippo", "gamma_total"] < 1.1


@pytest.mark.parametrize(
    ("upload", "periods"), [(1, (2, 4, 6, 12, 23, 45)), (2, (2, 4, 7, 14, 26, 51))]
)
def test_the_optimum_has_the_known_periods(upload, periods):
    for w, p in zip((2, 4, 8, 16, 32, 64), periods, strict=True):
        expected = (upload + sum(1 / k for k in range(w - p + 2, w + 1))) / p
        cost = compute_min_cost(Config(max_cycles=8000), np.array([w]), np.array([upload - 1]))
        assert cost == pytest.approx(expected, rel=0.01)


def test_gae_by_hand():
    rewards = np.array([[1, 1], [2, 2], [3, 3]], np.float32)
    values = np.array([[1, 1], [2, 2], [4, 4], [8, 8]], np.float32)
    departed = np.array([[False, False], [False, True], [False, False]])
    advantages = compute_gae(*map(torch.tensor, (rewards, values, departed)), 0.5, 0.5)
    assert advantages.T.tolist() == [[1 + 2.75 / 4, 2 + 3 / 4, 3], [1, 0, 3]]


def test_truncation_bootstraps_from_the_last_observation():
    options = {"scenario": "static", "n_clients": 3, "num_envs": 1, "max_cycles": 1}
    config = IPPOTraining(**options, discount=0.5, mixed_precision=False)
    learner = config.resolve_defaults(CPU).build_learner(CPU)
    clone = config.resolve_defaults(CPU).build_learner(CPU)
    samples = learner.build_batch(learner.collect_rollouts(0))
    step = clone.collectors[0].env.step(samples.actions.numpy())
    future = learner.model.compute_values(clone.collectors[0].prepare_inputs()).detach()
    torch.testing.assert_close(
        samples.returns, torch.tensor(step.rewards).float() / 10 + 0.5 * future
    )


def compute_actor_gradient(learner, samples):
    loss = learner.compute_loss(samples, 0)[0]
    return torch.autograd.grad(loss, learner.model.actor.weights[0])[0].flatten(1)


def test_empty_slots_clipping_and_independence():
    config = IPPOTraining(
        scenario="batched", n_clients=9, rounds=2, model=ActorCriticConfig(shared=False)
    )
    learner = config.resolve_defaults(CPU).build_learner(CPU)
    samples = learner.build_batch(learner.collect_rollouts(0))
    # Only the first batch, of three clients, has arrived.
    has_gradient = compute_actor_gradient(learner, samples).norm(dim=1) > 0
    assert has_gradient.tolist() == [True] * 3 + [False] * 6
    # Past the clip on the side that the advantage favors, there is no more to gain.
    past = samples._replace(log_probs=samples.log_probs - samples.advantages.sign())
    assert not compute_actor_gradient(learner, past).any()


def test_critics_error_does_not_shrink_the_actors_gradient():
    config = IPPOTraining(n_clients=20, rounds=16, minibatches=1, mixed_precision=False)
    gradients = []
    for value_weight in (1e-6, 1e6):
        torch.manual_seed(0)
        weighted = replace(config, value_weight=value_weight)
        learner = weighted.resolve_defaults(CPU).build_learner(CPU)
        learner.step(0)
        gradients.append(learner.model.actor.weights[-1].grad)
        critic_gradients = [parameter.grad for parameter in learner.model.critic.parameters()]
        assert torch.nn.utils.get_total_norm(critic_gradients) < 1.001 * config.max_gradient_norm
    assert gradients[0].norm() > 1e-3
    torch.testing.assert_close(gradients[1], gradients[0])


@pytest.mark.parametrize(
    ("feature_version", "expected_ignored"), [(2, []), (3, [LAST_STATION_EXCESS])]
)
def test_critic_ignores_the_choice_of_station_from_version_3(feature_version, expected_ignored):
    model = ActorCritic(ActorCriticConfig(), 1, feature_version)
    inputs = torch.randn(1, 50, N_FEATURES, requires_grad=True)
    (critic_gradient,) = torch.autograd.grad(model.compute_values(inputs).sum(), inputs)
    (actor_gradient,) = torch.autograd.grad(model.actor(inputs).sum(), inputs)
    is_ignored = ~critic_gradient[0].any(dim=0)
    assert is_ignored.nonzero().ravel().tolist() == expected_ignored
    assert actor_gradient[0].any(dim=0).all()


@pytest.mark.parametrize(("penalty", "expected_gradient"), [(0, 0), (0.01, 2 * 0.01 * 1000)])
def test_penalty_acts_on_a_saturated_station_bias(penalty, expected_gradient):
    config = IPPOTraining(n_clients=20, rounds=16, station_bias_penalty=penalty)
    learner = config.resolve_defaults(CPU).build_learner(CPU)
    output_biases = learner.model.actor.biases[-1]
    with torch.no_grad():
        output_biases[0, LAST_STATION_BIAS] = 1000
    loss, _ = learner.compute_loss(learner.build_batch(learner.collect_rollouts(0)), 0)
    (gradient,) = torch.autograd.grad(loss, output_biases)
    assert gradient[0, LAST_STATION_BIAS].item() == pytest.approx(expected_gradient, abs=0.01)


def test_station_bias_penalty_requires_the_built_in_actor():
    with pytest.raises(ValueError, match="only to the built-in actor"):
        IPPOTraining(policy=FeatureActor, station_bias_penalty=1e-4)


def test_distribution_kernel_matches_torch():
    torch.manual_seed(0)
    env = StationVectorEnv(3, n_stations=3, capacity=(1, 0.2, 1), bandwidths=(0.1, 0.5), side=2)
    env.reset(0)
    step = env.step(np.random.default_rng(0).integers(4, size=(3, 100)))
    model = ActorCritic(ActorCriticConfig(), 100, 2)
    inputs = model.prepare_inputs(
        torch.tensor(step.observations), torch.tensor(step.masks)
    ).flatten(0, 1)
    outputs = torch.randn(300, 3, requires_grad=True)
    offset, distances, last, mask_logits = inputs[:, N_FEATURES:].split([1, 3, 3, 3], dim=1)
    upload, log_weight, bias = outputs.split(1, dim=1)
    scores = mask_logits + last * bias - distances * (log_weight + 1).exp()
    log_odds = offset + 2 * upload
    log_probs = torch.cat(
        [logsigmoid(-log_odds), logsigmoid(log_odds) + scores.log_softmax(1)], dim=1
    )

    counts = torch.zeros(300, 4)
    actions = torch.zeros(300, dtype=torch.int64)
    for uniform in torch.linspace(0, 1 - 2**-24, 400):
        compute_statistics(outputs, inputs, actions, uniform.repeat(300))
        counts[range(300), actions] += 1
    assert not counts[torch.tensor(step.masks).flatten(0, 1) == 0].any()
    torch.testing.assert_close(counts / 400, log_probs.exp(), atol=0.006, rtol=0)

    compute_statistics(outputs, inputs, actions, torch.rand(300))
    expected = log_probs[range(300), actions], -(log_probs.exp() * log_probs).sum(1)
    for pair in zip(EvaluateActions.apply(outputs, inputs, actions), expected, strict=True):
        torch.testing.assert_close(*pair, atol=1e-4, rtol=1e-4)
        gradients = (
            torch.autograd.grad(values.sum(), outputs, retain_graph=True) for values in pair
        )
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("options", [{"side": 0.05}, {"side": 1000}, {"n_stations": 100}])
def test_shipped_policy_is_independent_of_scale(options):
    summary = agents.evaluate(["ippo"], "station", 3, scenario="static", **options).summary()
    assert summary["alpha"].item() < 1.12 and summary["gamma_total"].item() < 1.1


def test_each_episode_has_its_own_random_stream():
    fixed = {
        "stations": [[0, 0], [1, 1]],
        "clients": [[0, 1, 4, 1]] * 5,
        "scenario": "static",
        "max_cycles": 9,
    }
    suites = [
        agents.evaluate(["random"], "station", 7, seed=seed, **fixed).rows for seed in (0, 0, 1)
    ]
    assert suites[0]["mean_reward"].equals(suites[1]["mean_reward"])
    assert len({*suites[0]["mean_reward"], *suites[2]["mean_reward"]}) > 11


class FeatureActor(torch.nn.Module):
    def __init__(self, observation_space):
        super().__init__()
        self.upload = torch.nn.Linear(observation_space["features"].shape[0], 1)

    def forward(self, observation):
        scores = (-9 * get_distances(observation["observation"])).log_softmax(1)
        return torch.nn.functional.pad(scores + self.upload(observation["features"]), (1, 0))


class RecurrentActor(FeatureActor):
    """Adds the logits of its previous call, if that had the same batch size."""

    previous = torch.zeros(0)

    def forward(self, observation):
        logits = super().forward(observation)
        carried = self.previous if self.previous.shape == logits.shape else 0
        self.previous = logits.detach()
        return logits + carried


class FixedBatchActor(FeatureActor):
    """Keeps a state whose shape is that of its first batch."""

    state = 0

    def forward(self, observation):
        logits = super().forward(observation) + self.state
        self.state = logits.detach() / 2
        return logits


class BatchCenteringActor(FeatureActor):
    def forward(self, observation):
        features = observation["features"]
        return super().forward(observation | {"features": features - features.mean(dim=0)})


@pytest.mark.parametrize("actor", [RecurrentActor, FixedBatchActor, BatchCenteringActor])
def test_actor_that_depends_on_other_calls_or_rows_is_refused(actor):
    config = IPPOTraining(policy=actor, n_clients=10, num_envs=2, rounds=16, minibatches=2)
    learner = config.resolve_defaults(CPU).build_learner(CPU)
    weights = learner.model.actor.upload.weight.clone()
    with pytest.raises(UserCodeError, match=f"{actor.__name__} .*must keep no state"):
        learner.step(0)
    assert torch.equal(learner.model.actor.upload.weight, weights)


def test_custom_actor_trains_with_any_env_option(tmp_path):
    options = {"scenario": "static", "laxities": [3, 5, 10], "n_clients": 10, "max_cycles": 64}
    run = agents.train_policy(
        FeatureActor,
        "station",
        steps=12,
        learning_rate=0.02,
        reward="paper",
        out=tmp_path,
        **options,
    )
    rewards = pd.read_csv(run / "log.csv")["validation/reward"]
    assert rewards.iloc[-1] > rewards.iloc[0] + 0.1
    with pytest.raises(ValueError, match="pass its class"):
        agents.load(run)
    results = agents.evaluate([(run, {"policy": FeatureActor})], "station", 1, **options)
    assert results.rows["deadline_misses"].item() == 0


@pytest.mark.parametrize("shared", [True, False])
def test_ippo_learns_the_papers_reward(shared, tmp_path):
    options = {"scenario": "static", "reward": "paper", "n_clients": 10, "max_cycles": 128}
    config = IPPOTraining(
        **options,
        steps=40,
        rounds=64,
        model=ActorCriticConfig(shared),
        out=tmp_path,
        progress=False,
    )
    results = agents.evaluate([train(config), "deadline"], "station", 5, **options)
    rewards = results.summary()["mean_reward"]
    assert rewards.iloc[0] > 1.05 * rewards.iloc[1]
    if shared:
        other_size = options | {"n_clients": 25, "n_stations": 3}
        assert agents.evaluate([tmp_path], "station", 1, **other_size).rows["gamma_total"][0] < 2
    else:
        with pytest.raises(ValueError, match="trained for 10 clients"):
            agents.evaluate([tmp_path], "station", 1, n_clients=11)
