"""The outputs of `railsky validate`: tables, summary and page."""
