"""One-pass heuristics for every EUA problem. table.py defines them all."""
