"""A study folder, surveyed once: its participants, its streams and what is global about them."""
