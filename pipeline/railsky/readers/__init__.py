"""Readers of the input file formats."""
