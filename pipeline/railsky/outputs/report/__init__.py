"""The HTML report and the inspection page."""
