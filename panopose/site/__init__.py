"""One model of a whole site: photos in any order and several clips, joined by their appearance.

Averaging pairs that have a scale is PanoPose's idea, and the rest is ours. The depth-net gives that scale, and the
pose-net only its matcher's descriptors. `join` takes these steps:

1. `views` levels each photo and some keyframes of each clip, and describes their corners.
2. `search` ranks the views that may show one place.
3. `pairs` fits a pose to two of them, and gives it odds by how well each view rebuilds the other.
4. `graph` believes the pairs that their neighbours bear out.
5. `averaging` and `adjusting` give the poses, with a scale for each clip.
"""
