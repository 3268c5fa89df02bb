from django.http import HttpResponse
from django.urls import path

from site_.tasks import mark


def view(request, word):
    mark.enqueue(word)
    if word == "fail":
        raise ValueError(word)
    return HttpResponse()


urlpatterns = [path("<word>", view)]
