"""The order of the steps of each command, and their tasks."""
