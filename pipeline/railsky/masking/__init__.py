"""Sources of sky masks."""
