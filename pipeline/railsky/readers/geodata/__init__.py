"""Readers of LiDAR, height rasters and buildings, and their conversion to one working grid."""
