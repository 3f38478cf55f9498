"""The keys of the flow language, and the kinds of value that each takes."""
