"""Ray-traced training images with exact labels."""
