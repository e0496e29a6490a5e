"""Dense range from posed frames, and one cloud from the ranges. It needs no network.

None of it is the papers'. `stereo` takes a frame through these steps:

1. `neighbours` chooses four frames to match with, never from across a guessed scale.
2. `sweep` matches them at half the width, and `refinement` to a fraction of a pixel at the full width.
3. `planes` and `filling` give bare surfaces a range.
4. Four further frames check each range, and those that agree are averaged with it.

`completion` fits a network's range into the holes, and `fusion` makes the cloud.
"""
