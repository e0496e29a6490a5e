"""Masks of people, of what carries the camera, and of the sky."""
