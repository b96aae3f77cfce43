"""Real HBase in standalone mode, with its Thrift server."""

import socket
from contextlib import ExitStack, contextmanager
from pathlib import Path
from xml.sax.saxutils import escape

import happybase

from tests.support.maven import classpath
from tests.support.process import free_port, running
from tests.support.serve import wait_until

HBASE_VERSION = "2.6.1"

_LOGGING = """log4j.rootLogger=WARN,out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.target=System.err
log4j.appender.out.layout=org.apache.log4j.SimpleLayout
"""
# Without these HBase cannot reach the JDK's direct buffers on Java 17, and takes slower paths or fails.
_JVM_OPTIONS = [
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.apache.hbase.thirdparty.io.netty.tryReflectionSetAccessible=true",
    *(
        f"--add-opens=java.base/{package}=ALL-UNNAMED"
        for package in ("java.nio", "sun.nio.ch", "java.lang", "java.lang.reflect", "java.util", "jdk.internal.misc")
    ),
]


class HBase:
    """A master, region server and ZooKeeper in one JVM, and a Thrift server in another."""

    def __init__(self, directory, heap_mb=2048, settings=None):
        self.data = directory / "data"
        self._directory, self._heap_mb, self._settings = directory, heap_mb, settings or {}
        self.thrift_port, self._zookeeper_port = free_port(), free_port()
        self._jars = classpath(
            f"hbase-{HBASE_VERSION}",
            f"org.apache.hbase:hbase-server:{HBASE_VERSION}-hadoop3",
            f"org.apache.hbase:hbase-thrift:{HBASE_VERSION}",
        )

    def __enter__(self):
        self._directory.mkdir()
        (self._directory / "hbase-site.xml").write_text(self._site())
        (self._directory / "log4j.properties").write_text(_LOGGING)
        with ExitStack() as stack:
            self._log = stack.enter_context(open(self._directory / "log", "wb"))
            master = self.java(f"-Xmx{self._heap_mb}m", "org.apache.hadoop.hbase.master.HMaster", "start")
            self.server = stack.enter_context(master)
            self.thrift = stack.enter_context(self.java("org.apache.hadoop.hbase.thrift.ThriftServer", "start"))
            wait_until(lambda: self._listening(self.thrift_port), timeout=180)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    @contextmanager
    def gateway(self, *options):
        """The port of one more Thrift server."""
        port = free_port()
        with self.java("org.apache.hadoop.hbase.thrift.ThriftServer", "--port", str(port), *options, "start"):
            wait_until(lambda: self._listening(port), timeout=180)
            yield port

    def connect(self):
        return happybase.Connection("127.0.0.1", self.thrift_port, timeout=180_000)

    def java(self, *arguments, **streams):
        command = ["java", *_JVM_OPTIONS, "-cp", f"{self._directory}:{self._jars}", *arguments]
        return running(command, **{"stdout": self._log, "stderr": self._log, **streams})

    def _listening(self, port):
        if self.server.poll() is not None or self.thrift.poll() is not None:
            raise RuntimeError(f"HBase stopped:\n{Path(self._log.name).read_text()[-4000:]}")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def _site(self):
        settings = {
            "hbase.rootdir": self.data.as_uri(),
            "hbase.tmp.dir": self._directory / "tmp",
            # Hadoop's local file system cannot sync, and HBase refuses it unless told not to mind.
            "hbase.unsafe.stream.capability.enforce": "false",
            "hbase.zookeeper.quorum": "127.0.0.1",
            "hbase.zookeeper.property.clientPortAddress": "127.0.0.1",
            "hbase.zookeeper.property.clientPort": self._zookeeper_port,
            "hbase.master.hostname": "localhost",
            "hbase.master.ipc.address": "127.0.0.1",
            "hbase.master.port": 0,
            "hbase.master.info.port": -1,
            "hbase.unsafe.regionserver.hostname": "localhost",
            "hbase.regionserver.ipc.address": "127.0.0.1",
            "hbase.regionserver.port": 0,
            "hbase.regionserver.info.port": -1,
            "hbase.regionserver.thrift.ipaddress": "127.0.0.1",
            "hbase.regionserver.thrift.port": self.thrift_port,
            "hbase.thrift.info.port": -1,
            # The connection idles while the other systems take their turns.
            "hbase.thrift.server.socket.read.timeout": 0,
            **self._settings,
        }
        properties = (
            f"<property><name>{name}</name><value>{escape(str(value))}</value></property>"
            for name, value in settings.items()
        )
        return f"<configuration>{''.join(properties)}</configuration>"
