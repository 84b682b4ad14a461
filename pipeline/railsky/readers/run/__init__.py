"""Opens all files of a run, and drafts its run.toml."""
