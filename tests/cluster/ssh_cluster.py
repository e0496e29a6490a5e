"""An operator's laptop with a copy of the checkout, and the head and worker that `ray up` makes a cluster of."""

import shlex
import shutil
import sys

from tests.cluster.hosts import CHECKOUT, USER, Host, make_key

ADDRESSES = {"laptop": "192.0.2.10", "head": "192.0.2.11", "worker": "192.0.2.12"}
BUILT_FROM = ["Makefile", "pyproject.toml", "constraints.txt", "README.md", "LICENSE"]
FOLDERS = ["cluster", "panopose", "storage", "flows"]
FILE = "cluster/ssh_cluster.yaml"
ON_EVERY_HOST = {
    "PIP_NO_INDEX": "1",
    "TTY_COMPATIBLE": "0",  # logs without progress bars
    "RAY_worker_niceness": "0",  # or any other program on this machine starves the training
}
ROOM_FOR_ONE_WORKER = 3 * 2**19
"""A CPU worker reserves 1 MiB. With no more on its books, a node takes one, as a machine with one GPU would."""
WAIT_FOR_WORKER = """
import ray, time
ray.init()
while sum(node["Alive"] for node in ray.nodes()) < 2:
    time.sleep(1)
"""


class Cluster:
    def __init__(self, folder, bucket, environment):
        self.laptop, self.head, self.worker = (Host(name, address, folder) for name, address in ADDRESSES.items())
        self.nodes = [self.head, self.worker]
        key = make_key(self.laptop.home / "key")
        for node in self.nodes:
            node.lend_packages()
        for host in [self.laptop, *self.nodes]:
            host.boot(key, environment | ON_EVERY_HOST)
        self.checkout = self.laptop.home / "checkout"
        self._copy_checkout()
        self._fill_in(bucket)

    def up(self):
        self.laptop.succeed("make -C checkout --old-file=.venv/.installed wheel")
        self.laptop.succeed(ray(f"up --yes {FILE}"))
        self.succeed_on_head(python(WAIT_FOR_WORKER))

    def on_head(self, command):
        """As an operator would, so with no environment but what the cluster file sets up."""
        return self.laptop.run(ray_exec(command))

    def succeed_on_head(self, command):
        return self.laptop.succeed(ray_exec(command))

    def end(self):
        for host in [self.laptop, *self.nodes]:
            host.pull_the_plug()

    def _copy_checkout(self):
        for name in FOLDERS:
            shutil.copytree(CHECKOUT / name, self.checkout / name, ignore=shutil.ignore_patterns("__pycache__"))
        for name in BUILT_FROM:
            shutil.copy(CHECKOUT / name, self.checkout)
        (self.checkout / ".venv").symlink_to(sys.prefix)

    def _fill_in(self, bucket):
        text = (self.checkout / FILE).read_text()
        for blank, value in {
            "YOUR_HEAD_ADDRESS": self.head.address,
            "YOUR_WORKER_ADDRESSES": self.worker.address,
            "YOUR_USER": USER,
            "YOUR_KEY_FILE": "~/key",
            "YOUR_BUCKET": bucket,
            "ray start ": f"ray start --memory={ROOM_FOR_ONE_WORKER} ",
        }.items():
            text = text.replace(blank, value)
        (self.checkout / FILE).write_text(text)


def ray(arguments):
    return f"cd checkout && .venv/bin/ray {arguments}"


def ray_exec(command):
    return ray(f"exec --log-style=pretty --log-color=false {FILE} {shlex.quote(command)}")


def python(code):
    return f"python -c {shlex.quote(code)}"
