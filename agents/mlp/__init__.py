"""The built-in policy for the candidate observation, and the settings that train any module."""

from agents.mlp.model import MLPPolicy

__all__ = ["MLPPolicy"]
