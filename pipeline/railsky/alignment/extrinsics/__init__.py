"""Estimates and checks the camera mount and the lens scale."""
