"""A pose for every frame, from geometry. It needs NumPy, SciPy and OpenCV, and imports no torch.

Averaging relative poses into global ones is PanoPose's idea, and the rest is ours. `tracker` takes these steps:

1. `features` follows corners through all frames, chooses keyframes, and finds cards, fades and dissolves.
2. `mapping` fits poses to pairs of keyframes, with SIFT across hard steps, and gives their baselines one unit. It
   synchronises them, closes loops, adjusts keyframes and points, and poses the other frames from the points.
3. `levelling` finds down, and metres from the ground or the road.

With a model, `guide` steps in where the images alone give no motion or no scale.
"""
