"""Bringing a job back as a new generation: retries, rewinds, and what they mean to children."""
