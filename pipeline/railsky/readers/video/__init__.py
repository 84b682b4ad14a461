"""Indexes and decodes videos and image directories."""
