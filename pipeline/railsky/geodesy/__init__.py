"""WGS 84 coordinates, local directions and time scales."""
