"""GPS fixes give a model metres and north, and hold its drift."""
