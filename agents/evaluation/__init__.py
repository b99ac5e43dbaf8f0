"""Compares agents on the same seeded test instances. Start at agents.evaluate."""
