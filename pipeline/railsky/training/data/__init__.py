"""Labelled data sets on disk, and their images as arrays."""
