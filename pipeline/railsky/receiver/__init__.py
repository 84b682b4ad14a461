"""Checks of the rating against a receiver: its C/N0, and its ranges along the known trajectory."""
