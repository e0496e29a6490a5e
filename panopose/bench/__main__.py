import argparse

from panopose.bench.rows import shown
from panopose.bench.training import loss, step

BENCHMARKS = {"loss": loss, "step": step}
parser = argparse.ArgumentParser("python -m panopose.bench", description="Time the loss and the training step.")
parser.add_argument("name", nargs="?", choices=BENCHMARKS, help="the default is both")
parser.add_argument("--json", action="store_true", help="print JSON and nothing else")
options = parser.parse_args()
print(shown([row for name in BENCHMARKS if options.name in (None, name) for row in BENCHMARKS[name]()], options.json))
