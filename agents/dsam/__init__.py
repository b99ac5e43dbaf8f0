"""DSAM, the dual-sequence attention model of Chang et al. (2024)."""
