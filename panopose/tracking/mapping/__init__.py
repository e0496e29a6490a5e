"""The back end: from tracks to the poses of all frames, and the points."""
