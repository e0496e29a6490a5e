"""Errors of poses and depth against the truth, in NumPy."""
