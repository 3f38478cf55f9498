from django.db import models


class Order(models.Model):
    cents = models.PositiveIntegerField()
    receipt = models.CharField(max_length=100, blank=True)

    @property
    def job_id(self) -> str:
        return f"order-{self.pk}"
