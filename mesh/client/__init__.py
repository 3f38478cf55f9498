"""What programs hold: an `App`, and handles on its jobs."""
