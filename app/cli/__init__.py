"""The `mhrisk` command."""
