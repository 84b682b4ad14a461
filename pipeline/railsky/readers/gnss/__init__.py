"""Readers of orbit, NMEA and observation files."""
