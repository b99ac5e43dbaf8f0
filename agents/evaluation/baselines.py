"""The agents of a table for which the user names none."""

from agents.evaluation.suites import EUASuite, Suite
from agents.heuristics.table import HEURISTICS

BASELINES = ("cloud", "marginal-gain", *HEURISTICS)


def _can_play(suite: Suite, name: str) -> bool:
    try:
        suite.describe_agent(suite.load_agent(name, {}), is_named=True)
    except ValueError:
        return False
    return True


def list_baselines(suite: Suite) -> list[str]:
    """Return those of BASELINES that apply to the suite's problem."""
    if not isinstance(suite, EUASuite):
        raise ValueError("give at least one agent: only the EUA envs have default agents")
    return [name for name in BASELINES if _can_play(suite, name)]
