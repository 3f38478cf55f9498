"""Whether the host program has set an OpenTelemetry provider, cheaply enough for every step."""

from collections.abc import Callable
from time import perf_counter

_RECHECK_SECONDS = 0.001


class ProviderCheck:
    def __init__(self, api_package: str, get_provider: Callable[[], object], no_op: type) -> None:
        self._api_package, self._get_provider, self._no_op = api_package, get_provider, no_op
        self._recheck_at = 0.0

    def is_set(self) -> bool:
        # Until one is set, the API gives a proxy. Its only other provider is the no-op one.
        kind = type(self._get_provider())
        found = kind is self._no_op or not kind.__module__.startswith(self._api_package)
        self._recheck_at = 0.0 if found else perf_counter() + _RECHECK_SECONDS
        return found

    def is_set_cached(self) -> bool:
        """Remembers a no for a millisecond: without a provider, the API reads the environment."""
        return perf_counter() >= self._recheck_at and self.is_set()
