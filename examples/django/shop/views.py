from django import forms
from django.db import transaction
from django.http import HttpRequest, JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_GET, require_POST

import mesh
from shop.models import Order

# One connection for the life of the process, which all threads or greenlets share.
app = mesh.sync.connect("store")


class OrderForm(forms.Form):
    cents = forms.IntegerField(min_value=1, max_value=1_000_000)


@require_POST
def place(request: HttpRequest) -> JsonResponse:
    form = OrderForm(request.POST)
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    with transaction.atomic():
        order = Order.objects.create(**form.cleaned_data)
        # Not before the commit, or the handler may not find the row.
        transaction.on_commit(lambda: app.publish("order.place", {"order": order.pk}, order.job_id))
    return JsonResponse({"id": order.pk}, status=202)


@require_GET
def show(request: HttpRequest, id: int) -> JsonResponse:
    order = get_object_or_404(Order, pk=id)
    try:
        state = app.job(order.job_id).state()
    except mesh.UnknownJob:
        return JsonResponse({"receipt": order.receipt, "status": None, "error": None})
    error = state.error and state.error.message
    return JsonResponse({"receipt": order.receipt, "status": state.status, "error": error})
