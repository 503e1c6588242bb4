"""Looking inside a pickle."""

import io
import pickle

import numpy as np


def arrays_in(model):
    """Return every array that a pickle of the model holds."""
    found = []

    class Collector(pickle.Pickler):
        def persistent_id(self, value):
            if isinstance(value, np.ndarray):
                found.append(value)
                return len(found)
            return None

    Collector(io.BytesIO()).dump(model)
    return found
