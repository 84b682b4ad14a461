"""The sky.zarr store."""
