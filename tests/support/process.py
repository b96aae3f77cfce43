"""Servers that tests run as child processes."""

import os
import random
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

_ports = iter(random.SystemRandom().sample(range(20_000, 32_000), 12_000))


def free_port():
    """One below the range that the kernel hands out, so that nobody is given it while its server restarts."""
    for port in _ports:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise RuntimeError("no port is free")


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class Service:
    """A server that keeps its port and its files across restarts. Subclasses give `command` and `is_ready`."""

    environment = None

    def __init__(self, directory, host="127.0.0.1"):
        self.host = host
        self.port = free_port()
        self.directory = directory
        self.directory.mkdir(parents=True, exist_ok=True)
        self.log = directory / "output.log"
        self.process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with self.log.open("ab") as log:
            environment = os.environ | (self.environment or {})
            self.process = subprocess.Popen(self.command(), cwd=self.directory, env=environment, stdout=log, stderr=log)
        # Its input ends if we are killed, and it then ends the server.
        script = 'read -r nothing; kill -9 "$0"'
        self._reaper = subprocess.Popen(["sh", "-c", script, str(self.process.pid)], stdin=subprocess.PIPE)
        deadline = time.monotonic() + 120
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{type(self).__name__} did not start:\n{self.log.read_text()[-4000:]}")
            time.sleep(0.1)

    def kill(self):
        if self.process:
            with self._reaper:
                self._reaper.kill()
            self.process.kill()
            self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)


def java(classpath, *arguments):
    """A small JVM that starts quickly."""
    options = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
    return ["java", *options, "-Djava.net.preferIPv4Stack=true", "-cp", classpath, *arguments]
