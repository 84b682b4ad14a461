"""Sky masks and quality flags from video frames."""
