"""The Python function behind each command. The `railsky` package exports them."""
