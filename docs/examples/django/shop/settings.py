SECRET_KEY = "for this example only"
ALLOWED_HOSTS = ["127.0.0.1"]
ROOT_URLCONF = "shop.urls"
DATABASES = {
    "default": {"ENGINE": "django.db.backends.postgresql", "NAME": "shop", "ATOMIC_REQUESTS": True}
}

INSTALLED_APPS = ["shop", "schedd.django"]
TASKS = {"default": {"BACKEND": "schedd.django.Backend", "OPTIONS": {"JOB": "shop"}}}
