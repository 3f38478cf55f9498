"""Undoing successes when a job stops, and doing them again when it is retried."""
