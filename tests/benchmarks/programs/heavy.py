"""A module that imports Django, as an application's does."""

import django
import django.contrib.auth.hashers
import django.db.models
import django.http
import django.template
from django.conf import settings

settings.configure(INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth"])
django.setup()


def nothing():
    pass
