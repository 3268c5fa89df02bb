"""All that the HTTP process can ask for. It drives the argument checks, the API and OpenAPI.

Each module that has such an operation is imported here, which registers it.
"""

from schedd.web.operations import controls, history, jobs, runs, slots, timeline  # noqa: F401
from schedd.web.operations.registry import JOBS_A_PAGE, OPERATIONS, WebOperation

__all__ = ["JOBS_A_PAGE", "OPERATIONS", "WebOperation"]
