"""The interface through which a router hands tasks straight to workers."""

from typing import Protocol

from mesh.core.job.tasks import ReadyTask, TaskAnswers


class TaskReceiver(Protocol):
    """Workers that can take a task without the task stream. This process's pool, or another's."""

    number: int
    """Unique to their process."""

    def reserve(self, topic: str, may_wait: bool) -> bool:
        """Promise room to a task while it is being recorded. If true, `unreserve` must follow.

        Room is a free slot, or a tenth of one for a fast task. With `may_wait`, it is also a place
        in line for a slot that will soon be free.
        """

    def unreserve(self, topic: str) -> None: ...

    def run(self, task: ReadyTask, answers: TaskAnswers) -> None:
        """It must end in a final reply, or by being handed back."""

    def typical_seconds(self, topic: str) -> float | None:
        """How long the topic's handler has lately taken, if it has run."""


class NoWorkers:
    """For a router in a process that has none."""

    number = 0

    def reserve(self, topic: str, may_wait: bool) -> bool:
        return False

    def unreserve(self, topic: str) -> None: ...

    def run(self, task: ReadyTask, answers: TaskAnswers) -> None:
        answers.hand_back()

    def typical_seconds(self, topic: str) -> float | None:
        return None
