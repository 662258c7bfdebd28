"""The signals: each is a name, a sentence for a care team, and a function of one window's records."""
