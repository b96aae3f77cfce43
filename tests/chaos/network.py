"""Hosts on a private network. Each is a network namespace, joined to a bridge in the caller's own."""

import os
import subprocess
import sys

CLIENT, ZOOKEEPER, STORE = "10.77.0.1", "10.77.0.2", "10.77.0.3"
_NOBODY = "02:00:00:00:00:00"


def in_a_private_network(module, *arguments):
    """Run a Python module where there is no network but what it makes. All its processes end with it."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    unshare = ["unshare", *as_root, "--net", "--pid", "--mount-proc", "--kill-child"]
    return subprocess.run([*unshare, sys.executable, "-m", module, *map(str, arguments)], timeout=280)


def _ip(*commands, launcher=()):
    subprocess.run([*launcher, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def make_bridge():
    assert os.getpid() == 1, "this must run under in_a_private_network"
    addresses = (f"address add {address}/24 dev bridge0" for address in (CLIENT, ZOOKEEPER, STORE))
    _ip("link set lo up", "link add name bridge0 address 02:00:00:00:00:01 type bridge", *addresses)
    _ip("link set bridge0 up")


class Host:
    def __init__(self, number):
        self.address = f"10.77.0.{number}"
        # The namespace lasts as long as this process, which speaks once it is inside.
        self._holder = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        os.write(self._holder.stdin.fileno(), b"\n")
        self._holder.stdout.readline()
        self.launcher = ["nsenter", "--net", "--target", str(self._holder.pid)]
        link = f"host{number}"
        _ip(f"link add name {link} type veth peer name eth0 netns {self._holder.pid}")
        _ip(f"link set {link} master bridge0 up")
        self._ip("link set lo up", f"address add {self.address}/24 dev eth0", "link set eth0 up")

    def _ip(self, *commands):
        _ip(*commands, launcher=self.launcher)

    def cut_off_from(self, addresses):
        """What it sends to them is lost without a word, so no connection works in either direction."""
        self._ip(*(f"neighbour replace {address} lladdr {_NOBODY} dev eth0 nud permanent" for address in addresses))

    def heal(self):
        self._ip("neighbour flush dev eth0 nud all")
