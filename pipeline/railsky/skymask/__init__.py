"""The sky grid, its classes and its morphology."""
