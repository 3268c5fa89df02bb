"""An instance's stored state, for the daemon and for commands that work while it is down."""
