"""Plumbing that `eua_gym`, `station_gym` and `agents` share. It knows neither problem."""

__version__ = "0.2.0"
