"""Mask clean-up, the ten-day replay and verdicts, on arrays only."""
