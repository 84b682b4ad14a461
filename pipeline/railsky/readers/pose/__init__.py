"""Readers of pose logs."""
