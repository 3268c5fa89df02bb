from django.tasks import task
from shop.models import Order


@task
def write_invoice(order_id):
    order = Order.objects.get(id=order_id)
    order.invoice = f"{order.quantity} x tea = {order.quantity * 4} EUR"
    order.save()
    return order.invoice
