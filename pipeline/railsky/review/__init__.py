"""A planner's review of a survey: reading it, and applying it between segment rating and placement."""
