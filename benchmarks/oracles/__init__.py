"""Slow reference implementations: the benchmarks' baselines, which the tests also check against."""
