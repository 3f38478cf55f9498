"""The parts that do I/O: the router, the worker pool, and what keeps them running."""
