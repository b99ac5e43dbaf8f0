"""The DSAM paper's experiments, figures and tables. Start at `edgegym reproduce`."""
