"""Typed settings: run files, recipes and cluster files."""
