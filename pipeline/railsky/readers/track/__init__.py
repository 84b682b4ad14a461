"""Readers for centrelines, kilometre posts and placement constraints."""
