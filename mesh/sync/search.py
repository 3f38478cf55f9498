"""`app.jobs` without `await`."""

from typing import Unpack

from mesh.client import search
from mesh.client.app import App
from mesh.index.filters import SearchArguments
from mesh.index.results import JobPage
from mesh.sync.link import Link
from mesh.sync.mirror import Mirror, blocking, iterating


class Search(Mirror):
    """Ask it for one `page`, or loop over it to walk all the pages."""

    def __init__(self, link: Link, filters: SearchArguments) -> None:
        super().__init__(link)
        self._filters = filters
        # A bad filter fails where it is given.
        self._original(link.portal.target)

    def _original(self, app: App) -> search.Search:
        return app.jobs(**self._filters)

    def page(self) -> JobPage:
        page: JobPage = self._run(lambda original: original)
        return page

    __iter__ = iterating(search.Search.__aiter__)
    count = blocking(search.Search.count)
    stats = blocking(search.Search.stats)


class Jobs(Mirror):
    def _original(self, app: App) -> search.Jobs:
        return app.jobs

    def __call__(self, **filters: Unpack[SearchArguments]) -> Search:
        return Search(self._link, filters)

    overview = blocking(search.Jobs.overview)
    rebuild = blocking(search.Jobs.rebuild)
