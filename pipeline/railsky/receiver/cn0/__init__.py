"""Compares sky masks with measured C/N0."""
