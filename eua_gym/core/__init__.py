"""The problem itself: instances, coverage, rules, objectives and candidate features."""
