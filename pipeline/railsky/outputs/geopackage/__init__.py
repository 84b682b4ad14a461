"""Writes, reads and verifies survey.gpkg."""
