"""A Django project that starts jobs from its views, and whose handlers use the ORM.

Run these from this folder, the last two side by side:

    python manage.py migrate --run-syncdb
    mesh serve --flow flow.yaml --workers shop/workers.py
    python manage.py runserver

Then place an order, and look at it:

    curl -d cents=990 localhost:8000/orders
    curl localhost:8000/orders/1
"""

import os
import sys

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
    execute_from_command_line(sys.argv)
