"""Balise zones, optimal placement, evaluation of proposals and survey comparison."""
