"""Matching of runs to the track network."""
