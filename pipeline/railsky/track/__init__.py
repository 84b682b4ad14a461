"""The track network: linear referencing, topology and map matching."""
