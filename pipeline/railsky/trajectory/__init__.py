"""The motion of the survey train and the quality of its pose log."""
