"""Each server's users, as an unordered segment of one array. Updates take constant time.

user_lists is (n_pairs,), and list_indices (n_users,) holds each assigned user's index in it.
"""

import numpy as np

from edgegym.jit import inline_nonnegative, read_index


@inline_nonnegative
def append_user(
    user_lists: np.ndarray, list_indices: np.ndarray, user: int, end_index: int
) -> None:
    """Write user at end_index, which follows the last entry of its server's segment."""
    list_indices[user] = end_index
    user_lists[end_index] = user


@inline_nonnegative
def remove_user(
    user_lists: np.ndarray, list_indices: np.ndarray, user: int, last_index: int
) -> None:
    """Overwrite user's entry with that at last_index, the last of its server's segment."""
    last_user = read_index(user_lists, last_index)
    user_lists[list_indices[user]] = last_user
    list_indices[last_user] = list_indices[user]
