"""The job machine: runs one job of one graph."""
