"""The caller's env owns the problem and the objective, for run_episode, evaluate and training."""

import math
import threading

import gymnasium
import numpy as np
import pettingzoo
import pytest
import torch
from gymnasium import wrappers
from gymnasium.envs.registration import WrapperSpec
from torch import nn

import agents
import eua_gym
import station_gym
from agents.evaluation.suites import EUASuite
from agents.heuristics.table import HEURISTICS, STATIC_HEURISTICS
from agents.registry import SCHEDULERS
from eua_gym.static.env import EUAEnv

STATIC_AGENTS = {*STATIC_HEURISTICS, "ga", "optimal", "search", "serve-most", "graph"}
STATIC_AGENTS |= {"dsam", "dsam-melbourne", "cloud", "marginal-gain"}
ONLINE_AGENTS = {*HEURISTICS, "hindsight", "upper-bound", "online", "online-deua", "online-geam"}
ONLINE_AGENTS |= {"cloud", "marginal-gain"}
STATION_AGENTS = {"random", "deadline", "always", "random-station", *SCHEDULERS, "ippo"}
STATIC_OPTIONS = {"n_users": 25, "server_fraction": 0.1, "capacity_mean": 10}
ONLINE_OPTIONS = STATIC_OPTIONS | {"n_slots": 8, "server_cost": 0.5, "distance_cost": 0.001}
AGENT_OPTIONS = {"ga": {"generations": 5}, "serve-most": {"steps": 20_000}}
EUA_IDS = [env_id for env_id in gymnasium.registry if env_id.startswith("EUA-")]


class RewardRecorder(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.rewards = []

    def step(self, action):
        result = self.env.step(action)
        self.rewards.append(result[1])
        return result


class ShiftedReward(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward + 1


class PenalizedEnv(EUAEnv):
    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward - 2, terminated, truncated, info


class DropThirdAction(gymnasium.Wrapper):
    """Sends every third user to the cloud, whatever the agent chose."""

    def reset(self, **options):
        self.count = 0
        return self.env.reset(**options)

    def step(self, action):
        self.count += 1
        return self.env.step(action if self.count % 3 else self.action_space.n - 1)


@pytest.fixture
def register(monkeypatch):
    def register_variant(base_id="EUA-v0", entry_point=None, wrapper=None, **kwargs):
        base = gymnasium.spec(base_id)
        wrapper_specs = [WrapperSpec(wrapper, f"{__name__}:{wrapper}", {})] if wrapper else []
        spec = gymnasium.envs.registration.EnvSpec(
            "Variant-v0",
            entry_point or base.entry_point,
            kwargs=base.kwargs | kwargs,
            additional_wrappers=tuple(wrapper_specs),
        )
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
        return spec.id

    return register_variant


def get_rewards(*arguments, **options):
    return agents.evaluate(*arguments, progress=False, **options).rows["reward"].tolist()


def test_the_registry_test_covers_every_agent():
    assert set(agents.NAMES) == STATIC_AGENTS | ONLINE_AGENTS | STATION_AGENTS


@pytest.mark.parametrize("name", agents.NAMES)
@pytest.mark.parametrize("env_id", EUA_IDS)
def test_evaluate_equals_the_sum_of_step_rewards(env_id, name, request):
    if "Melbourne" in env_id:
        request.getfixturevalue("data_dir")
    is_static = gymnasium.spec(env_id).entry_point.endswith(":EUAEnv")
    options = STATIC_OPTIONS if is_static else ONLINE_OPTIONS
    agent = agents.load(name, **AGENT_OPTIONS.get(name, {}))
    env = RewardRecorder(gymnasium.make(env_id, **options))
    if name not in (STATIC_AGENTS if is_static else ONLINE_AGENTS):
        message = "station agent|static instances|online env|trained on|cannot be used in an env"
        with pytest.raises(ValueError, match=message):
            agents.evaluate([agent], env_id, 1, **options)
        with pytest.raises(ValueError, match=message):
            agents.run_episode(agent, env, seed=0)
        return
    if name == "upper-bound":
        with pytest.raises(ValueError, match="a bound, not a policy"):
            agents.run_episode(agent, env, seed=0)
        return
    problem = EUASuite(env_id, options).get_problem(0)
    (expected,) = get_rewards([(name, AGENT_OPTIONS.get(name, {}))], env_id, 1, **options)
    result = agents.run_episode(agent, env, options={"instance" if is_static else "trace": problem})
    assert math.fsum(env.rewards) == pytest.approx(expected, abs=1e-12)
    assert (result.total_reward, result.info["reward"]) == pytest.approx((expected, expected))
    assert result.steps == len(env.rewards)


@pytest.mark.parametrize("name", sorted(STATION_AGENTS))
def test_station_evaluate_equals_the_sum_of_step_rewards(name):
    options = {"n_clients": 12, "max_cycles": 40}
    rows = agents.evaluate([name], "station", 1, **options).rows
    env = station_gym.parallel_env(**options)
    result = agents.run_episode(name, env, seed=EUASuite().get_episode_seed(0))
    assert result.total_reward / (12 * 40) == pytest.approx(rows["mean_reward"].item())


def test_a_turn_based_station_env_gives_the_same_episode():
    options = {"n_clients": 6, "max_cycles": 30, "departure_rate": 0.05}
    turn_based = station_gym.env(**options)
    assert isinstance(turn_based, pettingzoo.AECEnv)
    actual = agents.run_episode("deadline", turn_based, seed=3)
    expected = agents.run_episode("deadline", station_gym.parallel_env(**options), seed=3)
    assert actual.total_reward == pytest.approx(expected.total_reward)
    with pytest.raises(ValueError, match="not a station agent"):
        agents.run_episode("mcf", turn_based)


@pytest.mark.parametrize("name", ["online-geam", "online-deua"])
def test_a_checkpoint_is_scored_on_the_envs_objective(name):
    """These were trained on other objectives. The loop is the one that the docs show."""
    agent = agents.load(name)
    options = {"n_users": 200, "n_slots": 30}
    env = gymnasium.make("EUA-Online-v0", **options, **agent.observation_config.get_set_options())
    trace = EUASuite("EUA-Online-v0", options).get_problem(0)
    observation, _ = env.reset(options={"trace": trace})
    terminated = False
    while not terminated:
        observation, _, terminated, _, info = env.step(agent.act(observation))
    assert get_rewards([name], "EUA-Online-v0", 1, **options) == pytest.approx([info["reward"]])


class DistanceCostPolicy(nn.Module):
    """Serves a user only where the distance costs nothing."""

    def __init__(self, observation_space):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(1000.0))

    def forward(self, observation):
        costs = observation["candidates"][..., eua_gym.CandidateField.DISTANCE_COST]
        return nn.functional.pad(1 - self.weight * costs, (0, 1))


def test_a_module_observes_the_envs_objective_and_not_that_of_its_training(tmp_path):
    objective = eua_gym.LinearObjective(distance_cost=0.05)
    run = agents.train_policy(
        DistanceCostPolicy,
        steps=1,
        n_users=20,
        objective=objective,
        out=tmp_path,
        validation_instances=1,
    )
    instance = eua_gym.Scenario(n_users=60).sample(0)
    env = gymnasium.make("EUA-v0", instance=instance, observation="candidates", cloud="always")
    agent = agents.load(run, policy=DistanceCostPolicy)
    observation, _ = env.reset()
    for _ in range(60):
        observation, reward, _, _, _ = env.step(agent.act(observation))
    assert get_rewards([agent], instances=[instance]) == pytest.approx([reward])
    assert reward > 0.5 > eua_gym.score(instance, agent.allocate(instance)).reward


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize(
    ("variant", "change"),
    [({"wrapper": "ShiftedReward"}, 25), ({"entry_point": PenalizedEnv}, -50)],
)
def test_evaluate_plays_through_wrappers_and_subclasses(variant, change, jobs, register):
    entries = {"mcf": "mcf", "function": lambda observation: observation["action_mask"].argmax()}
    plain = get_rewards(entries, "EUA-v0", 2, **STATIC_OPTIONS)
    env_id = register(**variant, **STATIC_OPTIONS)
    assert get_rewards(entries, env_id, 2, jobs=jobs) == pytest.approx(np.add(plain, change))
    with pytest.raises(ValueError, match=r"(ShiftedReward|PenalizedEnv.step).*objective="):
        agents.train_policy("mlp", env_id)


def test_a_wrapped_id_takes_instances_of_another_shape(register):
    instance = eua_gym.Scenario(n_users=9, server_fraction=0.2).sample(0)
    (plain,) = get_rewards(["greedy"], instances=[instance])
    env_id = register(wrapper="ShiftedReward", **STATIC_OPTIONS)
    assert get_rewards(["greedy"], env_id, [instance]) == pytest.approx([plain + 9])


def make_env_with_closures(**options):
    """Its reward reads the env through a closure, and has a random stream of its own."""
    inner = wrappers.RecordEpisodeStatistics(EUAEnv(**options))
    inner.lock = threading.Lock()  # It cannot be copied.
    rng = np.random.default_rng(0)
    return wrappers.TransformReward(inner, lambda _: inner.episode_lengths * rng.random())


@pytest.mark.parametrize("jobs", [1, 2])
def test_evaluate_equals_a_loop_over_one_env(jobs, register):
    env_id = register(entry_point=make_env_with_closures, n_users=3)
    expected = np.random.default_rng(0).random((2, 3)) @ [1, 2, 3]
    assert get_rewards(["mcf"], env_id, 2, jobs=jobs) == pytest.approx(expected)


class OwnInstanceEnv(EUAEnv):
    def reset(self, *, seed=None, options=None):
        instance = eua_gym.Scenario(n_users=3).sample(seed)
        return super().reset(seed=seed, options={"instance": instance})


class OptionDroppingEnv(EUAEnv):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)


def test_an_overridden_reset_replaces_sampled_instances_and_no_listed_one(register):
    instances = [eua_gym.Scenario(n_users=5).sample(0)]
    metrics = {"users": lambda instance, allocation: instance.n_users}
    env_id = register(entry_point=OwnInstanceEnv)
    assert agents.evaluate(["mcf"], env_id, 1, metrics=metrics).rows["users"].item() == 3
    with pytest.raises(ValueError, match=r"reset replaced instances\[0\]"):
        agents.evaluate(["mcf"], env_id, instances)
    env_id = register(entry_point=OptionDroppingEnv)
    assert agents.evaluate(["mcf"], env_id, instances, metrics=metrics).rows["users"].item() == 5


def test_solvers_and_bounds_say_that_they_ignore_wrappers(register):
    env_id = register("EUA-Online-v0", wrapper="ShiftedReward", **ONLINE_OPTIONS)
    notes = agents.evaluate(["hindsight"], env_id, 1).notes
    assert "without the wrappers" in notes["hindsight"]
    with pytest.raises(ValueError, match="only for an env without wrappers"):
        agents.evaluate(["upper-bound"], env_id, 1)


def test_max_episode_steps_truncates_an_evaluation():
    rows = agents.evaluate(["mcf"], instances=1, n_users=40, max_episode_steps=10).rows
    assert (rows["allocated"].item(), rows["reward"].item()) == (0.25, 0)


def test_a_registered_variant_keeps_its_costs_and_its_observation(register):
    options = ONLINE_OPTIONS | {"migration_cost": 0.1, "observe_duration": True}
    entries = ["mcf", "online"]
    expected = get_rewards(entries, "EUA-Mobile-v0", 2, **options)
    assert expected != get_rewards(entries, "EUA-Mobile-v0", 2, **ONLINE_OPTIONS)
    assert get_rewards(entries, register("EUA-Mobile-v0", **options), 2) == expected


@pytest.mark.parametrize("name", ["mcf", "online"])
def test_an_online_agent_sees_what_a_wrapper_did_to_its_actions(name):
    """With the servers observation a replica supplies the policy's, and must follow the env."""
    options = {"n_users": 150, "n_slots": 20, "server_fraction": 0.1, "server_cost": 0.5}
    candidates = {"observation": "candidates", "max_candidates": 8}
    plain = gymnasium.make("EUA-Mobile-v0", **options)
    envs = [
        DropThirdAction(gymnasium.make("EUA-Mobile-v0", **options)),
        DropThirdAction(gymnasium.make("EUA-Mobile-v0", **options, **candidates)),
    ]
    actual, expected = (agents.run_episode(name, env, seed=1) for env in envs)
    assert actual.info == expected.info and actual.info["illegal_actions"] == 0
    assert actual.total_reward < agents.run_episode(name, plain, seed=1).total_reward
    assert plain.unwrapped.replica is None


def test_an_observation_wrapper_reaches_a_policy_or_is_an_error():
    def make_blind_env(key, **options):
        env = gymnasium.make("EUA-Online-v0", **ONLINE_OPTIONS, **options)
        return wrappers.TransformObservation(env, lambda o: o | {key: 0 * o[key]}, None)

    agent = agents.load("online")
    env = make_blind_env("candidates", observation="candidates")
    observation, _ = env.reset(seed=0)
    terminated = False
    while not terminated:
        observation, _, terminated, _, info = env.step(agent.act(observation))
    assert agents.run_episode(agent, env, seed=0).info == info
    assert agents.run_episode(agent, env.env, seed=0).info != info
    with pytest.raises(ValueError, match="pass observation='candidates' to the env"):
        agents.run_episode(agent, make_blind_env("servers"), seed=0)
    with pytest.raises(ValueError, match="pass cloud='last_resort', observe_duration=True to"):
        agents.run_episode("online-deua", env, seed=0)
    with pytest.raises(ValueError, match="requires the env's dict observation"):
        agents.run_episode(agent, wrappers.FlattenObservation(env), seed=0)
    flat = wrappers.FlattenObservation(gymnasium.make("EUA-Online-v0", **ONLINE_OPTIONS))
    assert agents.run_episode(agent, flat, 0).info == agents.run_episode(agent, flat.env, 0).info


class CloudOnly(gymnasium.Wrapper):
    def action_masks(self):
        return np.arange(self.action_space.n) == self.action_space.n - 1


class FirstLegalModel:
    def predict(self, observation, deterministic, action_masks):
        return action_masks.argmax(), None


def test_a_policy_gets_the_mask_of_a_wrapper():
    env = gymnasium.make("EUA-Online-v0", observation="candidates", **ONLINE_OPTIONS)
    for agent in (FirstLegalModel(), "online"):
        assert agents.run_episode(agent, env, seed=0).info["allocated"] > 0
        assert agents.run_episode(agent, CloudOnly(env), seed=0).info["allocated"] == 0
    with pytest.warns(UserWarning, match="a wrapper masks an action that the agent chose"):
        agents.run_episode("mcf", CloudOnly(env), seed=0)


@pytest.mark.parametrize("observation_kind", ["servers", "candidates"])
def test_a_function_gets_the_mask_of_a_wrapper_in_its_observation(observation_kind):
    env = gymnasium.make("EUA-v0", n_users=20, observation=observation_kind)

    def select_first_legal(observation):
        assert observation["action_mask"].dtype == env.observation_space["action_mask"].dtype
        return observation["action_mask"].argmax()

    for agent in (select_first_legal, agents.as_agent(select_first_legal)):
        assert agents.run_episode(agent, env, seed=0).info["allocated"] > 0
        assert agents.run_episode(agent, CloudOnly(env), seed=0).info["allocated"] == 0


def test_a_function_gets_the_wrappers_observation():
    env = wrappers.FlattenObservation(gymnasium.make("EUA-v0", n_users=5))
    result = agents.run_episode(lambda flat: flat[:66].argmax(), env, seed=0)  # The mask is first.
    assert (result.info["allocated"], result.info["illegal_actions"]) == (1, 0)


def test_a_server_beyond_max_candidates_is_played():
    instance = eua_gym.Scenario(n_users=100).sample(0)
    env = gymnasium.make("EUA-v0", instance=instance, observation="candidates", max_candidates=2)
    with pytest.warns(UserWarning, match="max_candidates=2"):
        agents.run_episode("greedy", env)
    assert env.unwrapped.allocation.tolist() == agents.load("greedy").allocate(instance).tolist()


def test_a_solver_optimizes_the_envs_objective_unless_it_has_its_own():
    objective = eua_gym.LinearObjective(server_cost=100)  # No server is worth its cost.
    env = gymnasium.make("EUA-v0", objective=objective, **STATIC_OPTIONS)
    for name in ("search", "optimal"):
        assert agents.run_episode(agents.load(name), env, seed=0).total_reward == 0
    assert agents.run_episode(agents.load("search", objective="reward"), env, 0).total_reward < 0


def test_bad_envs_and_orders_are_named():
    with pytest.raises(ValueError, match="must be a single EUA env"):
        agents.run_episode("mcf", gymnasium.make_vec("EUA-v0", 2))
    with pytest.raises(ValueError, match="must be a single EUA env"):
        agents.run_episode("mcf", gymnasium.make("CartPole-v1"))
    with pytest.raises(ValueError, match="run_episode takes an env object"):
        agents.evaluate(["mcf"], gymnasium.make("EUA-v0"))
    with pytest.raises(ValueError, match="trained with order='arrival'"):
        agents.run_episode(agents.as_agent(len, order="arrival"), gymnasium.make("EUA-v0"))
    trace = eua_gym.TraceGenerator(n_users=5)(np.random.default_rng(0))
    with pytest.raises(ValueError, match=r"must be an eua_gym\.Instance, got Trace"):
        agents.load("mcf").allocate(trace)


@pytest.mark.parametrize("make_env", [station_gym.parallel_env, station_gym.env])
def test_a_scheduler_refuses_slots_as_agents(make_env):
    with pytest.raises(ValueError, match="fixed_agents=True"):
        agents.run_episode("preemptive", make_env(fixed_agents=True))
