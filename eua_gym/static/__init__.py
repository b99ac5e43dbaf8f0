"""The static problem: every user is allocated once, and stays."""
