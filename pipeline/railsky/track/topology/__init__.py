"""Track connectivity: junctions, switches and line merging."""
