"""Checks clock, mount and lens against the images, and bounds what the evidence does not exclude."""
