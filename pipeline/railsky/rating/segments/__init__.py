"""Aggregation of rated positions into rated track segments."""
