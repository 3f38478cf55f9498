"""Flows: YAML in, checked and compiled graphs out. No I/O but reading files."""
