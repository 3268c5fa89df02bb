"""Tasks are often defined this early, while the apps are still being loaded."""

import site_.tasks  # noqa: F401
