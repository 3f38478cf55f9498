"""The handle by which a lifespan function ends its own run."""

import asyncio


class Incarnation:
    """One run of a lifespan. A lifespan function that takes an argument is given this."""

    def __init__(self, number: int) -> None:
        self.number = number
        """From 1."""
        self.ended: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()

    def stop(self) -> None:
        """End this run cleanly, once the running handlers have drained."""
        if not self.ended.done():
            self.ended.set_result(None)

    def fail(self, error: Exception) -> None:
        """End this run as a failure. Running handlers are cancelled, and their tasks kept."""
        if not self.ended.done():
            self.ended.set_result(error)
