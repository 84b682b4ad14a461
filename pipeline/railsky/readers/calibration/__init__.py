"""Readers of lens calibrations and vehicle masks."""
