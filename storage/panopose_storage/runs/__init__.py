"""Output folders and what they hold."""
