"""Dense range from posed frames, and one cloud from the ranges. It needs no network."""
