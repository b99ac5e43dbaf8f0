"""Converts session logs and GPS logs to traces."""
