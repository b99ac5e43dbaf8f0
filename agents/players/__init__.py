"""A player is an agent bound to the problem and the objective of the caller's env."""
