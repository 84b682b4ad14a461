"""The simulated demo run, with its own truth."""
