"""Camera rotation, direction of travel and sun position, measured in the images."""
