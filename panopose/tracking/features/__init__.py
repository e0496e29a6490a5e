"""The front end: features, followed from frame to frame or matched."""
