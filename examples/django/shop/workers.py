import os
from collections.abc import Callable

import django
from django.db import close_old_connections

import mesh

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
django.setup()

from shop.models import Order  # noqa: E402 (models need the setup)

workers = mesh.Workers()


@workers.middleware
def tidy_connections(task: mesh.Task, call_next: Callable[[], object]) -> object:
    """What Django does around each request. Being plain, this runs on the handler's thread."""
    close_old_connections()
    try:
        return call_next()
    finally:
        close_old_connections()


@workers.on("order.charge")
def charge(data: dict, task: mesh.Task) -> dict:
    order = Order.objects.get(pk=data["order"])
    if order.cents > 50_000:
        raise mesh.TaskError(402, "declined", {"limit": 50_000})
    # The guid is the same on every attempt, so running again changes nothing.
    order.receipt = task.guid
    order.save(update_fields=["receipt"])
    return {"receipt": order.receipt}
