"""Plays one trace to its end with any online agent."""

import os
from collections.abc import Iterator, Mapping

import numpy as np

from agents import registry
from agents.adapter import PredictorPolicy, as_agent
from agents.envs import make_env
from agents.episodes import create_player, get_simulator
from agents.heuristics.online import OnlineHeuristicPlayer
from agents.players.base import PlayerFactory
from agents.players.policy import Policy
from agents.protocols import Agent
from agents.replay.result import Replay
from edgegym.progress import show_progress
from eua_gym import Trace
from eua_gym.encoding import encode_server
from eua_gym.env import SimulatorEnv
from eua_gym.online.objective import OnlineObjective
from eua_gym.online.schedule import REJECTED, convert_decisions
from eua_gym.online.simulator import OnlineSimulator

# It places a user that fits, if the agent would leave it in the cloud and may not.
FALLBACK_HEURISTIC = "nearest-active"
ENV_OPTIONS = (*OnlineObjective._fields, "observation", "max_candidates", "observe_duration")
STEPS_PER_PROGRESS_UPDATE = 64


def check_env_options(options: Mapping[str, object]) -> None:
    """Raise ValueError unless each option is in ENV_OPTIONS."""
    if "cloud" in options:
        raise ValueError(
            "a replay has no option cloud: use --allow-rejection, or allow_rejection=True in Python"
        )
    if unknown := sorted(options.keys() - set(ENV_OPTIONS)):
        raise ValueError(f"a replay has no option {unknown[0]}; it has {', '.join(ENV_OPTIONS)}")


class Playback:
    """An agent bound to a trace. The constructor raises if the agent cannot play it."""

    def __init__(
        self, trace: Trace, agent: object, allow_rejection: bool, options: Mapping[str, object]
    ) -> None:
        check_env_options(options)
        cloud = "always" if allow_rejection else "last_resort"
        simulator = get_simulator(make_env("EUA-Online-v0", trace=trace, cloud=cloud, **options))
        if (callable(agent) or hasattr(agent, "predict")) and not isinstance(
            agent, PlayerFactory | Agent
        ):
            agent = as_agent(agent)
        self.player = create_player(agent, simulator)
        if isinstance(agent, Policy):  # With its own observation, the policy needs no replica.
            simulator = simulator.adapt_to_policy(agent.observation_config)
            self.player = create_player(agent, simulator)
        assert isinstance(simulator, OnlineSimulator)
        self.trace = trace
        self.simulator = simulator
        # Such a policy need not see a forced step. A Stable-Baselines3 model may be recurrent.
        self._is_stateless = (
            isinstance(agent, Policy)
            and agent.is_batched
            and not isinstance(agent, PredictorPolicy)
        )
        self._rejected_steps: list[int] = []
        self._overridden_count = 0

    def _play_in_steps(self) -> Iterator[None]:
        """Play through an env, and yield at intervals."""
        simulator = self.simulator
        env = SimulatorEnv(simulator, None)
        fallback = OnlineHeuristicPlayer(simulator, FALLBACK_HEURISTIC)
        fallback.start_episode(self.trace)
        cloud_action = simulator.action_count - 1
        step = 0
        is_done = False
        with self.player.control_env(env) as select_action:
            observation, _ = env.reset(seed=0)
            while not is_done:
                legal_actions = simulator.state.action_mask[0].nonzero()[0].tolist()
                if self._is_stateless and len(legal_actions) == 1:
                    action = legal_actions[0]
                else:
                    action = select_action(observation)
                is_cloud = action == cloud_action or action not in legal_actions
                has_room = legal_actions[0] != cloud_action
                # The env raises for an action outside its space.
                if is_cloud and has_room and env.action_space.contains(action):
                    if legal_actions[-1] == cloud_action:
                        self._rejected_steps.append(step)
                    else:
                        action = encode_server(simulator, fallback.select_server())
                        self._overridden_count += 1
                observation, _, is_done, _, _ = env.step(action)  # type: ignore[arg-type]
                step += 1
                if step % STEPS_PER_PROGRESS_UPDATE == 0:
                    yield

    def play_trace(self, description: str = "replay") -> Replay:
        """Play the trace, once. description labels the progress bar."""
        trace = self.trace
        simulator = self.simulator
        if type(self.player) is OnlineHeuristicPlayer:
            batches = self.player.play_in_batches(trace)
        else:
            batches = self._play_in_steps()
        with show_progress(description) as report_progress:
            for _ in batches:
                report_progress(self._estimate_progress())
        decisions = simulator.get_decisions(0)
        decisions[self._rejected_steps, 1] = REJECTED
        rows = convert_decisions(trace, decisions, trace.n_slots - 1, np.empty(0, int))
        is_served = rows[:, 1] >= 0
        return Replay(
            trace=trace,
            schedule=rows[is_served],
            unserved=rows[~is_served],
            metrics=simulator.compute_metrics()[0],
            overridden_decisions=self._overridden_count,
            notes=tuple(self.player.describe_agent()),
        )

    def _estimate_progress(self) -> float:
        """Return the played share of the user-slots if users move, and else of the users."""
        state = self.simulator.state
        if self.trace.paths is None:
            return float(state.decision_count[0] / self.trace.n_users)
        return float(state.present_user_slots[0] / self.trace.durations.sum())


def replay_trace(
    trace: Trace | str | os.PathLike,
    agent: object,
    *,
    allow_rejection: bool = False,
    **options: object,
) -> Replay:
    """Play a trace with an online agent.

    Args:
        trace: A Trace or its file.
        agent: An agent, anything that agents.load takes, or a policy that as_agent takes.
        allow_rejection: Whether the agent may leave a user in the cloud although a server fits.
        options: The online env's costs, and observation, max_candidates and observe_duration.
    """
    if isinstance(trace, str | os.PathLike):
        trace = Trace.load(os.fspath(trace))
    if not isinstance(trace, Trace):
        raise ValueError(f"trace must be an eua_gym.Trace or its file, got {trace!r:.80}")
    if isinstance(agent, str | os.PathLike):
        agent = registry.load(agent)
    return Playback(trace, agent, allow_rejection, options).play_trace()
