"""The baseline that takes, in each step, the action that the objective values most."""
