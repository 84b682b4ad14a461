"""Errors, array types, hashing, diagnostics and file access."""
