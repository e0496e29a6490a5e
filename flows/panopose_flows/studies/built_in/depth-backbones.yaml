# Table 4 of PanoPose's supplement: one pose-net with each depth-net, and with ours.
layout: depth-backbones
method: panopose
set:
  model.pose_backbone: croco  # the depth-net croco reads this encoder, so all rows have it
variants:
  resnet18: {model.depth_net: resnet18}
  resnet34: {model.depth_net: resnet34}
  resnet50: {model.depth_net: resnet50}
  resnet101: {model.depth_net: resnet101}
  panoformer: {model.depth_net: panoformer}
  croco: {model.depth_net: croco}
  dinov2: {model.depth_net: dinov2, model.pretrained: true}
