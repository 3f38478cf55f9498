"""An event loop whose time jumps to the next timer, so that waits cost nothing."""

import asyncio
import selectors
from collections.abc import Callable, Coroutine
from contextvars import Context, ContextVar, copy_context
from typing import Any, TypeVar

Result = TypeVar("Result")


class Gate:
    """Stands before every callback that is scheduled in its context. Shutting it is SIGSTOP."""

    def __init__(self) -> None:
        self.context = Context()
        self.context.run(_GATE.set, self)
        self.held: list[_Gated] | None = None

    def shut(self) -> None:
        if self.held is None:
            self.held = []

    def open(self) -> None:
        held, self.held = self.held or [], None
        for call in held:
            # The plain method: these have their gate already.
            asyncio.SelectorEventLoop.call_soon(call.loop, call, context=call.context)


_GATE: ContextVar[Gate | None] = ContextVar("gate", default=None)


class _Gated:
    __slots__ = ("arguments", "callback", "context", "gate", "handle", "loop")
    arguments: tuple[Any, ...]
    callback: Callable[..., object]
    context: Context | None
    gate: Gate
    handle: asyncio.Handle
    loop: "VirtualLoop"

    def __call__(self) -> None:
        if self.gate.held is not None:
            self.gate.held.append(self)
        elif not self.handle.cancelled():
            self.callback(*self.arguments)


class _JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout: float | None = None) -> list[Any]:
        if timeout is None:
            raise RuntimeError("deadlock: every task waits, and no timer is set")
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """It has no I/O and no threads."""

    def __init__(self) -> None:
        self._jumping = _JumpingSelector()
        super().__init__(self._jumping)
        self._clock_resolution = 1e-6

    def time(self) -> float:
        return self._jumping.now

    def call_soon(self, callback: Any, *arguments: Any, context: Context | None = None) -> Any:  # type: ignore[override]
        call = self._gated(callback, arguments, context)
        if call is None:
            return super().call_soon(callback, *arguments, context=context)
        call.handle = super().call_soon(call, context=call.context)
        return call.handle

    def call_at(  # type: ignore[override]
        self, when: float, callback: Any, *arguments: Any, context: Context | None = None
    ) -> Any:
        call = self._gated(callback, arguments, context)
        if call is None:
            return super().call_at(when, callback, *arguments, context=context)
        call.handle = super().call_at(when, call, context=call.context)
        return call.handle

    def _gated(
        self, callback: Any, arguments: tuple[Any, ...], context: Context | None
    ) -> _Gated | None:
        gate = _GATE.get() if context is None else context.get(_GATE)
        if gate is None:
            return None
        call = _Gated()
        call.callback, call.arguments, call.gate, call.loop = callback, arguments, gate, self
        call.context = copy_context() if context is None else context
        return call


def run_virtually(coroutine: Coroutine[Any, Any, Result]) -> Result:
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(coroutine)
