"""Job files and schedd.toml, read into frozen `Job` and `Settings`. Import from the modules."""
