"""Sets up the systemd service for a schedd that came from pip or pipx."""
