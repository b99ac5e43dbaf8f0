"""What `edgegym replay` prints, as text or as JSON."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from agents.cli.output import format_labeled_lines
from agents.replay.playback import FALLBACK_HEURISTIC
from agents.replay.reports import REASONS
from agents.replay.result import Replay
from eua_gym.core.clock import format_time
from eua_gym.io.units import SECONDS_PER_HOUR

MIN_LABEL_WIDTH = 10
COLUMN_GAP = 3
SIGNIFICANT_DIGITS = 4  # At least, of a cost.


@dataclass(frozen=True)
class AgentSummary:
    name: str
    notes: tuple[str, ...]
    served_share: float
    unserved_shares: dict[str, float]  # Of all user-slots, by reason.
    fully_served_sessions: int
    rent: float | None
    active_server_slots: int
    active_server_hours: float | None
    migrations: int
    mean_distance_m: float
    score: float
    overridden_decisions: int

    def format_cells(self) -> dict[str, str]:
        """Return the agent's column of the table, by row label."""
        cells = {
            "": self.name,
            "Served share": _format_percent(self.served_share),
            "Sessions served throughout": f"{self.fully_served_sessions:,}",
        }
        if self.rent is not None:
            cells["Rent"] = _format_cost(self.rent)
        if self.active_server_hours is None:
            cells["Active server-slots"] = f"{self.active_server_slots:,}"
        else:
            cells["Active server-hours"] = _format_cost(self.active_server_hours)
        cells["Migrations"] = f"{self.migrations:,}"
        cells["Mean distance"] = f"{self.mean_distance_m:,.0f} m"
        return cells

    def list_notes(self) -> list[str]:
        notes = [f"{self.name} {note}" for note in self.notes]
        if self.overridden_decisions:
            notes.append(
                f"{FALLBACK_HEURISTIC} replaced {self.overridden_decisions:,} decisions in which "
                f"{self.name} left a user that fits in the cloud (see --allow-rejection)"
            )
        return notes


@dataclass(frozen=True)
class ReplaySummary:
    sessions: int
    servers: int
    slots: int
    slot_seconds: float | None
    start: str | float
    end: str | float
    agent: AgentSummary
    baseline: AgentSummary
    log: dict[str, str]  # How the log was read, by label.
    output_paths: list[str]

    def format_json(self) -> str:
        return json.dumps(asdict(self), indent=2)

    def format_text(self) -> str:
        slot_length = "" if self.slot_seconds is None else f" of {self.slot_seconds:g} s"
        first_lines = {
            "Trace": f"{self.sessions:,} sessions, {self.servers:,} servers",
            "Slots": f"{self.slots:,}{slot_length}, from {self.start} to {self.end}",
            **self.log,
        }
        shares = {key.replace("_", " "): share for key, share in self.agent.unserved_shares.items()}
        notes = dict.fromkeys(self.agent.list_notes() + self.baseline.list_notes())
        if self.agent.unserved_shares["no_capacity"]:
            notes["a user that finds no room is not tried again when capacity becomes free"] = None
        last_lines = {
            "Unserved": ", ".join(
                f"{_format_percent(share)} {reason}" for reason, share in shares.items() if share
            ),
            "Note": "; ".join(notes),
            "Wrote": ", ".join(self.output_paths),
        }
        width = max(MIN_LABEL_WIDTH, *(len(label) + 1 for label in first_lines))
        return "\n\n".join(
            [
                format_labeled_lines(first_lines, width),
                self._format_table(),
                format_labeled_lines(last_lines, width),
            ]
        )

    def _format_table(self) -> str:
        agent_cells = self.agent.format_cells()
        baseline_cells = self.baseline.format_cells() | {"": f"{self.baseline.name} (baseline)"}
        label_width = max(map(len, agent_cells))
        agent_width = COLUMN_GAP + max(map(len, agent_cells.values()))
        baseline_width = COLUMN_GAP + max(map(len, baseline_cells.values()))
        return "\n".join(
            f"{label:<{label_width}}{cell:>{agent_width}}{baseline_cells[label]:>{baseline_width}}"
            for label, cell in agent_cells.items()
        )


def _format_percent(share: float) -> str:
    """Only all is shown as 100%, and only none as 0%."""
    text = f"{share:.2%}"
    if 0 < share < 1:
        return {"0.00%": "<0.01%", "100.00%": ">99.99%"}.get(text, text)
    return text


def _format_cost(cost: float) -> str:
    magnitude = math.floor(math.log10(cost)) if cost else 0
    return f"{cost:,.{max(2, SIGNIFICANT_DIGITS - 1 - magnitude)}f}"


def _summarize_agent(name: str, replay: Replay) -> AgentSummary:
    trace = replay.trace
    _, reasons, first_slots, end_slots = replay.unserved.T
    shares = (end_slots - first_slots) / trace.durations.sum()
    hours = None
    if trace.slot_seconds is not None:
        hours = replay.active_server_slots * trace.slot_seconds / SECONDS_PER_HOUR
    return AgentSummary(
        name=name,
        notes=replay.notes,
        served_share=replay.served_share,
        unserved_shares={
            text: float(shares[reasons == reason].sum()) for reason, text in REASONS.items()
        },
        fully_served_sessions=replay.fully_served_sessions,
        rent=replay.rent,
        active_server_slots=replay.active_server_slots,
        active_server_hours=hours,
        migrations=replay.migrations,
        mean_distance_m=replay.metrics["mean_distance"],
        score=replay.metrics["reward"],
        overridden_decisions=replay.overridden_decisions,
    )


def summarize_replays(
    replays: Mapping[str, Replay],
    agent_name: str,
    baseline_name: str,
    log_lines: Mapping[str, str],
    output_paths: Sequence[Path],
) -> ReplaySummary:
    trace = replays[agent_name].trace
    return ReplaySummary(
        sessions=trace.n_users,
        servers=trace.n_servers,
        slots=trace.n_slots,
        slot_seconds=trace.slot_seconds,
        start=format_time(trace.compute_time(0)),
        end=format_time(trace.compute_time(trace.n_slots)),
        agent=_summarize_agent(agent_name, replays[agent_name]),
        baseline=_summarize_agent(baseline_name, replays[baseline_name]),
        log={label: text for label, text in log_lines.items() if text},
        output_paths=[str(path) for path in output_paths],
    )
