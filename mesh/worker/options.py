"""The options of `app.serve`."""

import re
import secrets
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

from mesh.arguments import is_count, is_seconds, require, require_known
from mesh.names import PRIORITIES

_WORKER_ID = re.compile(r"[A-Za-z0-9._-]{1,63}")
_WEIGHTS = {"high": 6, "normal": 3, "low": 1}


class ServiceArguments(TypedDict, total=False):
    """The options as a caller gives them. None stands for an option's default."""

    router: bool | None
    """Whether to run a router beside the workers. By default, yes."""
    max_concurrent_tasks: int | None
    """Handlers that may run at once. By default 100."""
    max_concurrent_bytes: int | None
    """The memory that the inputs of running tasks may take together. By default 64 MiB."""
    reserved_call_tasks: int | None
    """Of those, the slots kept for direct calls. By default 1."""
    prefetch: int | None
    """Tasks to take from each queue before there is room for them. By default 0."""
    priority_weights: Mapping[str, float] | None
    """The priorities' shares. By default high 6, normal 3 and low 1."""
    drain_timeout: float | None
    """Seconds that handlers get to finish when serving stops. By default 30."""
    worker_id: str | None
    """The name in `app.status()`. By default the host's, with a random suffix."""
    stop_on_permanent_rejection: bool | None
    """Whether to drain and fail, instead of trying again, when the server refuses the worker."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ServeOptions:
    """The options, checked and with their defaults."""

    worker_id: str
    priority_weights: Mapping[str, float]
    reserved_call_tasks: int
    router: bool = True
    max_concurrent_tasks: int = 100
    max_concurrent_bytes: int = 64 * 1024 * 1024
    prefetch: int = 0
    drain_timeout: float = 30.0
    stop_on_permanent_rejection: bool = False

    @classmethod
    def of(cls, **options: Unpack[ServiceArguments]) -> "ServeOptions":
        require_known(options, ServiceArguments.__annotations__)
        given: dict[str, Any] = {name: each for name, each in options.items() if each is not None}
        weights = given.get("priority_weights", {})
        require(isinstance(weights, Mapping), "priority_weights", "a map", weights)
        host = re.sub(r"[^A-Za-z0-9._-]", "-", socket.gethostname())[:54]
        defaults: dict[str, Any] = {
            "worker_id": f"{host}-{secrets.token_hex(4)}",
            "reserved_call_tasks": 0 if given.get("max_concurrent_tasks") == 1 else 1,
        }
        given["priority_weights"] = _WEIGHTS | dict(weights)
        return cls(**defaults | given)

    def __post_init__(self) -> None:
        total, reserved, name = self.max_concurrent_tasks, self.reserved_call_tasks, self.worker_id
        require(is_count(total, 1), "max_concurrent_tasks", "1 or more", total)
        rule = f"from 0 to {total - 1}, below max_concurrent_tasks"
        require(is_count(reserved) and reserved < total, "reserved_call_tasks", rule, reserved)
        size = self.max_concurrent_bytes
        require(is_count(size, 1), "max_concurrent_bytes", "1 or more", size)
        require(is_count(self.prefetch), "prefetch", "0 or more", self.prefetch)
        require(is_seconds(self.drain_timeout), "drain_timeout", "seconds", self.drain_timeout)
        rule = "1 to 63 letters, digits, '.', '_' or '-'"
        require(isinstance(name, str) and _WORKER_ID.fullmatch(name), "worker_id", rule, name)
        for flag in ("router", "stop_on_permanent_rejection"):
            require(
                isinstance(getattr(self, flag), bool), flag, "true or false", getattr(self, flag)
            )
        for priority, weight in self.priority_weights.items():
            require(priority in PRIORITIES, "priority_weights", "for high, normal or low", priority)
            require(is_seconds(weight) and weight > 0, "priority_weights", "above 0", weight)
