# The ground-relative supplement: the HEM in training and at test time, the gaps and the synchronisation.
# All of those are scored from one training. The baselines train for their own presets' steps.
layout: ground
variants:
  ground:
    method: ground
    systems: [pre-trained, trained, hem-test, hem-train-test, chained, gaps-to-2, gaps-to-3, gaps-to-4, spectral-sync]
  sfmlearner: {method: sfmlearner}
  monodepth2: {method: monodepth2}
