"""Writes a finished survey. Reads neither the store nor the replay."""
