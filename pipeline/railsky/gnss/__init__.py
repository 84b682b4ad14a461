"""GNSS time scales, orbit propagation, dilution of precision and observation types."""
