"""Pose relative to the road (Muller and Smith, WACV 2023)."""
