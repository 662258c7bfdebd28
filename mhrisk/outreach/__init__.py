"""`mhrisk score`: the list that a care team works from."""
