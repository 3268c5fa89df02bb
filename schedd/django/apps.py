from django.apps import AppConfig
from django.core import checks

from schedd.django.checks import check_databases, check_jobs_exist


class ScheddConfig(AppConfig):
    name = "schedd.django"
    label = "schedd"

    def ready(self) -> None:
        checks.register(check_databases)
        checks.register(check_jobs_exist, deploy=True)
        from schedd.django.options import backends

        if backends():  # Django registers the checks of backends only when their API is imported
            import schedd.django.api  # noqa: F401
