"""Published values from Chang et al., IEEE TNSM 21(1), 2024. None of these is ours."""

# Table III: percent of users allocated, servers required, and utilization.
TABLE_3_METRICS = ("allocated", "servers_used", "utilization")
TABLE_3 = {
    "random": (78.83, 99.36, 57.35),
    "greedy": (81.61, 99.98, 58.99),
    "mcf": (82.51, 89.14, 59.54),
    "droeua": (80.92, 95.94, 60.86),
    "ga": (82.51, 94.62, 62.57),
    "optimal": (88.33, 87.35, 68.26),
}
# DSAM's rows of Table III, by utilization_weight.
TABLE_3_DSAM = {
    0.1: (86.31, 97.70, 59.12),
    0.3: (85.74, 92.33, 61.87),
    0.5: (84.48, 86.81, 64.32),
    0.7: (83.32, 83.67, 65.39),
    0.9: (82.56, 81.48, 65.83),
}

# Table IV: seconds per instance on an Intel Core i7-11700, for each user count.
TABLE_4_USER_COUNTS = tuple(range(100, 1001, 100))
TABLE_4 = {
    "random": (0.04, 0.08, 0.12, 0.16, 0.20, 0.24, 0.28, 0.32, 0.36, 0.40),
    "greedy": (0.04, 0.08, 0.13, 0.17, 0.20, 0.25, 0.29, 0.32, 0.37, 0.40),
    "mcf": (0.04, 0.08, 0.12, 0.16, 0.20, 0.25, 0.29, 0.33, 0.37, 0.41),
    "droeua": (0.15, 0.29, 0.43, 0.58, 0.72, 0.88, 1.01, 1.14, 1.29, 1.43),
    "ga": (230.00, 516.55, 631.68, 830.40, 1011.51, 1170.36, 1375.23, 1502.46, 1627.91, 1781.92),
    "optimal": (0.61, 3.51, 8.36, 14.54, 18.06, 26.87, 45.72, 39.57, 59.50, 77.04),
    "dsam": (0.11, 0.24, 0.32, 0.44, 0.55, 0.64, 0.73, 0.88, 0.99, 1.12),
}

# Table II: each experiment set varies one option of the default scenario.
DEFAULT_SETTING = {
    "n_users": 500,
    "server_fraction": 0.5,
    "capacity_mean": 35,
    "utilization_weight": 0.5,
}
SETS: dict[str, list[float]] = {
    "n_users": list(TABLE_4_USER_COUNTS),
    "server_fraction": [tenths / 10 for tenths in range(1, 11)],
    "capacity_mean": list(range(30, 76, 5)),
    "utilization_weight": list(TABLE_3_DSAM),
}
