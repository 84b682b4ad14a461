"""Warm-up for local workers, which import this module last while the command still validates its input."""

import gc

import numpy as np

from railsky.skymask.bit_packing import pack_masks
from railsky.skymask.grid import COLUMN_COUNT, ROW_COUNT

# The first call of any kernel initialises numba, which takes half a second.
pack_masks(np.zeros((1, ROW_COUNT, COLUMN_COUNT), bool))
# Imported objects live as long as the worker, so exclude them from garbage collection.
gc.freeze()
