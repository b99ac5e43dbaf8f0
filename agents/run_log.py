"""The names in a run's log. Reading a log does not need torch, which agents.training imports."""

LOG_FILENAME = "log.csv"
SELECTION_METRIC = "validation/reward"
