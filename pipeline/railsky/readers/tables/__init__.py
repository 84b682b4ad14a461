"""CSV and column text as people and loggers save it."""
