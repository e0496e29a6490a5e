# Each of PanoPose's parts left out in turn. The photometric stage takes the steps of a stage that is left out.
layout: components
method: panopose
equal_steps: true
seeds: [0, 1]
variants:
  all components:
  no rotation pre-training: {model.rotation_steps: 0}
  no fusion block: {model.fusion: false}
  regression head: {model.head: regression}
  no fitted labels: {model.fitted_steps: 0}
  no teaching: {model.teaching: 0}
