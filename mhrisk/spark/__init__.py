"""The `spark` extra: the same work as on one machine, spread over a cluster."""
