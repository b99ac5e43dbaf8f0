"""The online problem: users arrive, move and leave, and decisions cannot see the future."""
