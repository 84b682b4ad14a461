"""Measured lines, point projection and attributes along lines."""
