# Tables 1 and 3 of PanoPose's supplement: pose and depth, beside the baselines.
layout: methods
equal_steps: true
set:
  data.width: 1024  # five-point needs the detail, whatever the networks see
grid:
  method: [panopose, panopose-paper, sfmlearner, monodepth2, nonlocal-dpt, bifuse++, five-point]
