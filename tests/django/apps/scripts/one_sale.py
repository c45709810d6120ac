"""Makes a sale."""

from shop.models import Sale

Sale.objects.create()
