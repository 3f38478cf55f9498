"""A job's history: its events, and the one fold that makes sense of them. There is no I/O here."""
