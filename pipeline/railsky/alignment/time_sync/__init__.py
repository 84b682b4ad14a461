"""Estimates and checks the offset and drift of a video clock."""
