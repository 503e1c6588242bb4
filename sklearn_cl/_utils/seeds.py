"""Seeding that never touches global random state."""

import numpy as np

from .typing import Seed


def draw_seed(random_state: Seed) -> int:
    """Turn ``random_state`` into one integer. None takes fresh entropy from the system."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**32))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**32, dtype=np.int64))
    return int(random_state)
