"""Records the behavior of release 0.2.0 through released interfaces only.

write_fixtures_0_2.py stored these recordings, with the code of commit 06072f6. Never regenerate
them: a released env id keeps its dynamics, and a released file format keeps loading.
"""

import itertools
from collections import defaultdict
from functools import partial

import gymnasium
import numpy as np
from torch import nn

import agents
import eua_gym
import station_gym
from agents.cli import main
from tests.golden.recordings import (
    FIXTURES,
    compute_checksum,
    compute_weighted_sum,
)

RELEASE_FIXTURES = FIXTURES / "0.2.0"
ONLINE_IDS = ("EUA-Online-v0", "EUA-Mobile-v0")
MASKED_ACTION_PROBABILITY = 0.05
ACTION_EPISODE_COUNT = 8


# The run "custom" holds digests of the next two functions, so it resumes only if they are unedited.
def sample_road(rng):
    sites = np.column_stack([np.linspace(0, 600, 6), np.zeros(6)])
    servers = np.column_stack([sites, np.full(6, 200), rng.uniform(8, 24, (6, 2))])
    positions = np.column_stack([rng.uniform(0, 600, 30), rng.normal(0, 40, 30)])
    users = np.column_stack([positions, rng.uniform(1, 5, (30, 2))])
    return eua_gym.Instance(users, servers)


def compute_balance(instance, allocation):
    user_counts = np.bincount(allocation[allocation >= 0], minlength=len(instance.servers))
    return float(np.sqrt(user_counts).sum() / len(instance.users))


class Scorer(nn.Module):
    """A user's policy, as in docs/guide_policy.md."""

    def __init__(self, space):
        super().__init__()
        self.rows = nn.Linear(space["candidates"].shape[1], 4)
        self.context = nn.Linear(space["context"].shape[0], 4)
        self.output = nn.Linear(4, 1)

    def forward(self, observation):
        context = self.context(observation["context"])[:, None]
        scores = self.output((self.rows(observation["candidates"]) + context).tanh())
        # With a low cloud logit, the greedy actions depend on the weights.
        return nn.functional.pad(scores[..., 0], (0, 1), value=-2.0)


def sample_road_trace(rng, has_paths=True, has_costs=True, has_horizon=True):
    """Sample 30 sessions with 2 resources, in no order of arrival. Every third user is static."""
    instance = sample_road(rng)
    arrivals = rng.integers(0, 12, len(instance.users))
    durations = rng.integers(1, 15, len(instance.users))
    server_costs = rng.uniform(0.5, 3, len(instance.servers))
    paths = []
    for user, (x, y) in enumerate(instance.users[:, :2]):
        start = (arrivals[user], x, y)
        turn = (arrivals[user] + durations[user] / 3, rng.uniform(0, 600), rng.normal(0, 120))
        end = (arrivals[user] + durations[user], rng.uniform(0, 600), rng.normal(0, 120))
        paths.append(None if user % 3 == 0 else [start, turn, end])
    return eua_gym.Trace(
        instance.users,
        instance.servers,
        arrivals,
        durations,
        server_costs if has_costs else None,
        paths=paths if has_paths else None,
        n_slots=18 if has_horizon else None,
    )


def get_column_fields(key, is_online):
    """Return the enum members that name the columns of observation[key], or an empty list."""
    if key == "context":
        return list(eua_gym.OnlineContextField if is_online else eua_gym.ContextField)
    if key != "candidates":
        return []
    if not is_online:
        return list(eua_gym.CandidateField)
    online_fields = list(eua_gym.OnlineCandidateField)
    shared_fields = [field for field in eua_gym.CandidateField if field < online_fields[0]]
    return shared_fields + online_fields


def split_columns(key, values, is_online):
    """Return the columns of observation[key] over all steps, values (n_steps, ...), by name."""
    if key == "action_mask":
        return {key: values}
    if fields := get_column_fields(key, is_online):
        return {f"{key}[{field.value}] {field.name}": values[..., field] for field in fields}
    return {f"{key}[{index}]": values[..., index] for index in range(values.shape[-1])}


def record_episodes(env_id, **options):
    """Play two episodes with random actions, some masked. Return one sum per named quantity."""
    env = gymnasium.make(env_id, **options)
    rng = np.random.default_rng(0)
    is_online = env_id in ONLINE_IDS
    attribute_names = ["slot", "current_user"] if is_online else []
    if options.get("observation") == "candidates":
        attribute_names.append("candidate_servers")
    observations = []
    series = defaultdict(list)

    def append_state(observation):
        observations.append(observation)
        for name in attribute_names:
            series[name].append(np.array(getattr(env.unwrapped, name)))

    for seed in (3, None):
        observation, info = env.reset(seed=seed)
        append_state(observation)
        terminated = False
        while not terminated:
            mask = observation["action_mask"] | (rng.random() < MASKED_ACTION_PROBABILITY)
            action = rng.choice(np.flatnonzero(mask))
            observation, reward, terminated, _, info = env.step(action)
            append_state(observation)
            series["step rewards"].append(reward)
        for key, value in info.items():
            series[f"info[{key}]"].append(value)
        series["allocation"].extend(env.unwrapped.allocation)
        problem = env.unwrapped.trace if is_online else env.unwrapped.instance
        series["problem.users"].extend(problem.users)
        series["problem.servers"].extend(problem.servers)
        if is_online:
            series["problem.arrivals"].extend(problem.arrivals)
            series["problem.durations"].extend(problem.durations)

    for key in observations[0]:
        values = np.array([observation[key] for observation in observations])
        series |= split_columns(key, values, is_online)
    counts = {"observation count": len(observations), "action count": int(env.action_space.n)}
    return counts | {name: compute_weighted_sum(values) for name, values in series.items()}


def record_rewards(name, env_id, instance_count, **options):
    results = agents.evaluate([name], env_id, instance_count, progress=False, **options)
    return results.rows["reward"].tolist()


def record_allocations(source, **load_options):
    agent = agents.load(source, **load_options)
    scenario = eua_gym.Scenario.of("EUA-v0", n_users=200)
    instances = [scenario.sample(seed) for seed in range(ACTION_EPISODE_COUNT)]
    return [compute_checksum(agent.allocate(instance)) for instance in instances]


def record_actions(source, env_id, env_options, **load_options):
    agent = agents.load(source, **load_options)
    env = gymnasium.make(env_id, observation="candidates", **env_options)
    checksums = []
    for seed in range(ACTION_EPISODE_COUNT):
        observation, _ = env.reset(seed=seed)
        actions = []
        terminated = False
        while not terminated:
            actions.append(agent.act(observation))
            observation, _, terminated, _, _ = env.step(actions[-1])
        checksums.append(compute_checksum(actions))
    return checksums


def record_station_actions(source):
    checksums = []
    for seed in range(ACTION_EPISODE_COUNT):
        agent = agents.load(source)
        env = station_gym.parallel_env(n_clients=12, max_cycles=40)
        observations, _ = env.reset(seed=seed)
        history = []
        while env.agents:
            actions = agent.act({client: observations[client] for client in env.agents})
            observations = env.step(actions)[0]
            history.extend(actions.values())
        checksums.append(compute_checksum(history))
    return checksums


def train_with_command(arguments, run_directory, resume):
    shared_flags = "--steps 6 --validate-every 2 --device cpu --no-progress"
    command = ["train", *arguments.split(), *shared_flags.split(), "--out", str(run_directory)]
    main([*command, "--resume"] if resume else command)


def train_custom_policy(run_directory, resume):
    agents.train_policy(
        Scorer,
        "EUA-v0",
        steps=6,
        validate_every=2,
        device="cpu",
        progress=False,
        batch_size=2,
        validation_instances=4,
        out=run_directory,
        resume=resume,
        **ROAD_PROBLEM,
    )


ROAD_PROBLEM = {"generator": sample_road, "objective": compute_balance}
LINEAR_OBJECTIVE = eua_gym.LinearObjective(user_value=1.5, server_cost=3, distance_cost=0.002)
SMALL_INSTANCE = {"n_users": 90, "server_fraction": 0.2, "capacity_mean": 12}
SMALL_TRACE = {
    "n_users": 150,
    "n_slots": 40,
    "mean_duration": 12,
    "server_fraction": 0.2,
    "capacity_mean": 12,
}
TINY_TRACE = {
    "n_users": 25,
    "n_slots": 10,
    "mean_duration": 6,
    "servers": [
        [0, 0, 120, 20, 25, 30, 35],
        [90, 40, 100, 30, 25, 20, 15],
        [30, -70, 110, 12, 18, 14, 16],
    ],
}
LINEAR_COSTS = {
    "user_value": 1.5,
    "server_cost": 1.25,
    "migration_cost": 0.75,
    "distance_cost": 0.002,
    "rejection_cost": 0.5,
}
ALL_COSTS = LINEAR_COSTS | {"experience_weight": 0.3, "utilization_weight": 0.2}
ONLINE_HEURISTICS = (
    "random",
    "greedy",
    "mcf",
    "nearest",
    "nearest-active",
    "longest-dwell",
    "least-loaded",
    "duration-match",
    "droeua",
)
STATIC_OPTIONS = {
    "defaults": {},
    "utilization_weight": SMALL_INSTANCE | {"utilization_weight": 0.8, "cloud": "always"},
    "linear objective": SMALL_INSTANCE | {"objective": LINEAR_OBJECTIVE},
    "function objective": SMALL_INSTANCE | {"objective": compute_balance, "reward": "dense"},
    "arrival order": SMALL_INSTANCE | {"order": "arrival"},
    "coverage mask": SMALL_INSTANCE | {"mask": "coverage"},
    "2 candidates": SMALL_INSTANCE | {"max_candidates": 2},
    "2 resources": {"generator": sample_road},
}
# The arguments of sample_road_trace for each trace file.
TRACE_FILES = {
    f"trace-paths{paths}-costs{costs}-horizon{horizon}.npz": {
        "has_paths": bool(paths),
        "has_costs": bool(costs),
        "has_horizon": bool(horizon),
    }
    for paths, costs, horizon in itertools.product((0, 1), repeat=3)
}
# Each function takes a run directory and whether to resume.
TRAININGS = {
    "dsam": partial(
        train_with_command,
        "dsam --n-users 40 --validation-instances 4 --batch-size 2"
        " --model.user-width 8 --model.feed-forward 8 --model.width 8",
    ),
    "graph": partial(
        train_with_command,
        "graph --n-users 40 --validation-instances 4 --batch-size 2"
        " --model.planner-width 4 --model.scorer-width 4 --model.rounds 2",
    ),
    "ippo": partial(
        train_with_command,
        "ippo --scenario mobile+uniform:7 --n-clients 12 --max-cycles 40 --rounds 16 --num-envs 2"
        " --minibatches 2 --model.width 8 --no-mixed-precision",
    ),
    "mlp": partial(
        train_with_command,
        "mlp --n-users 40 --validation-instances 4 --batch-size 2 --width 8 --set"
        " objective=eua_gym:LinearObjective(user_value=1.5,server_cost=3,distance_cost=0.002)",
    ),
    "online": partial(
        train_with_command, "online --validation-instances 2 --batch-size 2 --samples 2 --width 8"
    ),
    "custom": train_custom_policy,
}


def list_episode_recorders():
    recorders = {}
    for name, options in STATIC_OPTIONS.items():
        recorders[f"EUA-v0, candidates, {name}"] = partial(
            record_episodes, "EUA-v0", observation="candidates", **options
        )
    for env_id, observation in itertools.product(ONLINE_IDS, ("servers", "candidates")):
        options = SMALL_TRACE | ALL_COSTS | {"cloud": "last_resort", "observe_duration": True}
        if env_id == "EUA-Mobile-v0":
            options["speed_range"] = (15, 40)
        if observation == "candidates":
            options["max_candidates"] = 3
        record = partial(record_episodes, env_id, observation=observation)
        recorders[f"{env_id}, {observation}, defaults"] = record
        recorders[f"{env_id}, {observation}, options"] = partial(record, **options)
    for observation in ("servers", "candidates"):
        recorders[f"EUA-Online-v0, {observation}, generator"] = partial(
            record_episodes, "EUA-Online-v0", observation=observation, generator=sample_road_trace
        )
    record = partial(record_episodes, "EUA-Mobile-v0", observation="candidates")
    recorders["EUA-Mobile-v0, candidates, user_value=0"] = partial(
        record, **SMALL_TRACE, **ALL_COSTS | {"user_value": 0}
    )
    recorders["EUA-Mobile-v0, candidates, Melbourne"] = partial(
        record, city="melbourne", **SMALL_TRACE
    )
    recorders["EUA-Mobile-v0, candidates, servers array"] = partial(record, **TINY_TRACE)
    for filename in TRACE_FILES:
        recorders[filename] = partial(
            record_episodes,
            "EUA-Online-v0",
            trace=RELEASE_FIXTURES / filename,
            observation="candidates",
            observe_duration=True,
        )
    return recorders


def list_reward_recorders():
    recorders = {"nearest, EUA-v0, defaults": partial(record_rewards, "nearest", "EUA-v0", 3)}
    for env_id in ONLINE_IDS:
        for name in ONLINE_HEURISTICS:
            record = partial(record_rewards, name, env_id)
            recorders[f"{name}, {env_id}, defaults"] = partial(record, 1)
            recorders[f"{name}, {env_id}, options"] = partial(record, 3, **SMALL_TRACE, **ALL_COSTS)
        # The release's bound is that of the slots alone. tests/agents checks the tighter one.
        offline_agents = {"hindsight": "hindsight", "upper-bound": ("upper-bound", {"steps": 0})}
        for name, agent in offline_agents.items():
            record = partial(record_rewards, agent, env_id, 2, **TINY_TRACE)
            recorders[f"{name}, {env_id}, default costs"] = record
            recorders[f"{name}, {env_id}, options"] = partial(record, **LINEAR_COSTS)
    return recorders


def list_network_recorders():
    recorders = {}
    for env_id in ONLINE_IDS:
        # The weights that the release shipped as `online`.
        weights = str(RELEASE_FIXTURES / "online.safetensors")
        record = partial(record_rewards, weights, env_id, ACTION_EPISODE_COUNT, **SMALL_TRACE)
        recorders[f"online, {env_id}, default costs"] = record
        recorders[f"online, {env_id}, options"] = partial(record, **LINEAR_COSTS)
    mlp_options = {"n_users": 100, "objective": LINEAR_OBJECTIVE}
    online_options = SMALL_TRACE | {"max_candidates": 8}
    for filename in ("best.safetensors", "last.safetensors"):
        paths = {kind: RELEASE_FIXTURES / f"{kind}-run" / filename for kind in TRAININGS}
        recorders |= {
            f"dsam run, {filename}": partial(record_allocations, paths["dsam"]),
            f"graph run, {filename}": partial(record_allocations, paths["graph"]),
            f"ippo run, {filename}": partial(record_station_actions, paths["ippo"]),
            f"mlp run, {filename}": partial(record_actions, paths["mlp"], "EUA-v0", mlp_options),
            f"mlp run, {filename}, allocate": partial(record_allocations, paths["mlp"]),
            f"online run, {filename}": partial(
                record_actions, paths["online"], "EUA-Mobile-v0", online_options
            ),
            f"custom run, {filename}": partial(
                record_actions, paths["custom"], "EUA-v0", ROAD_PROBLEM, policy=Scorer
            ),
        }
    return recorders


EPISODES = list_episode_recorders()  # Each returns a sum per quantity.
REWARDS = list_reward_recorders()  # Each returns a reward per test problem.
NETWORKS = list_network_recorders()  # Each returns a reward or a checksum per episode.
