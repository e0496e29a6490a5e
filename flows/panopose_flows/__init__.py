"""What runs, and where: Prefect flows, Ray jobs, the report and the command line."""

import atexit
import gc

# Torch, Ray and Prefect make a million lasting objects as they are imported, and Python would search them all for
# garbage each time they grew by a quarter: over a third of the time of every process that starts. So these full
# collections become rare. Those of young objects, which free a training step's cycles, stay as they are.
gc.set_threshold(*gc.get_threshold()[:2], 300)
atexit.register(gc.freeze)  # or it would search them once more as it exits
