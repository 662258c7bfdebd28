"""What mhrisk is timed against. Some run in an environment of their own, so they import nothing of ours."""
