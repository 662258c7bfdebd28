"""How many people anything that a model folder holds must rest on, so that it points at none of them."""

FEWEST_PEOPLE = 10
