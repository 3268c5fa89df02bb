from django.core.exceptions import BadRequest
from django.http import JsonResponse
from django.urls import path
from shop.models import Order
from shop.tasks import write_invoice


def order(request):
    order = Order.objects.create(quantity=int(request.POST["quantity"]))
    result = write_invoice.enqueue(order.id)
    if order.quantity > 100:
        raise BadRequest("out of stock")  # no order, and no task
    return JsonResponse({"invoice": result.id}, status=202)


def invoice(request, result_id):
    result = write_invoice.get_result(result_id)
    text = result.return_value if result.status == "SUCCESSFUL" else None
    return JsonResponse({"status": result.status, "text": text})


urlpatterns = [path("orders", order), path("invoices/<result_id>", invoice)]
