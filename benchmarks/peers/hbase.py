"""HBase in standalone mode, through happybase and its Thrift server, and through its Java client."""

import socket
import subprocess
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from xml.sax.saxutils import escape

import happybase

from benchmarks.peers.piped import COMPACT, PipedDriver
from benchmarks.processes import running
from tabletdb.tools.bench.dataset import FAMILY
from tabletdb.tools.bench.driver import PythonDriver
from tests.support.maven import classpath
from tests.support.process import free_port
from tests.support.serve import wait_until

HBASE_VERSION = "2.6.1"

_HAPPYBASE_BATCH_ROWS = 1000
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
        self._thrift_port, self._zookeeper_port = free_port(), free_port()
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
            master = self._java(f"-Xmx{self._heap_mb}m", "org.apache.hadoop.hbase.master.HMaster", "start")
            self.server = stack.enter_context(master)
            self.thrift = stack.enter_context(self._java("org.apache.hadoop.hbase.thrift.ThriftServer", "start"))
            wait_until(self._listening, timeout=180)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    @contextmanager
    def happybase_driver(self, table):
        with closing(self._connect()) as connection:
            _create(connection, table)
            yield HappyBaseDriver(connection.table(table))

    @contextmanager
    def java_driver(self, table):
        with closing(self._connect()) as connection:
            _create(connection, table)
        source = Path(__file__).with_name("HBaseDriver.java")
        with self._java(source, table, FAMILY, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            yield JavaDriver(process)

    def _connect(self):
        return happybase.Connection("127.0.0.1", self._thrift_port, timeout=180_000)

    def _java(self, *arguments, **streams):
        command = ["java", *_JVM_OPTIONS, "-cp", f"{self._directory}:{self._jars}", *arguments]
        return running(command, **{"stdout": self._log, "stderr": self._log, **streams})

    def _listening(self):
        if self.server.poll() is not None or self.thrift.poll() is not None:
            raise RuntimeError(f"HBase stopped:\n{Path(self._log.name).read_text()[-4000:]}")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._thrift_port)) == 0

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
            "hbase.regionserver.thrift.port": self._thrift_port,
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


def _create(connection, table):
    # The Thrift interface turns off both by default, though HBase's own defaults have them on.
    connection.create_table(
        table, {FAMILY: {"max_versions": 1, "block_cache_enabled": True, "bloom_filter_type": "ROW"}}
    )


class HappyBaseDriver(PythonDriver):
    def __init__(self, table):
        self._table = table

    def get(self, key):
        cells = self._table.row(key)
        return (key, cells) if cells else None

    def put(self, key, cells):
        self._table.put(key, cells)

    def scan(self, start, stop):
        return self._table.scan(start, stop)

    def batch(self, rows):
        # happybase's batch size counts cells.
        with self._table.batch(batch_size=_HAPPYBASE_BATCH_ROWS * len(rows[0][1])) as batch:
            for key, cells in rows:
                batch.put(key, cells)

    def plain(self, row):
        key, cells = row
        return key, {column.decode(): value for column, value in cells.items()}


class JavaDriver(PipedDriver):
    def compact(self):
        """Flush the table, and rewrite each of its regions as one file."""
        self.exchange([(COMPACT, [(b"", {})])], 1)
