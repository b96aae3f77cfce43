"""Real NameNodes and DataNodes on loopback, from Hadoop's Maven artifacts."""

import json
import os
import shutil
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

from hdfs_native import Client, WriteOptions

from tests.support.maven import classpath, run_tool
from tests.support.process import Service, free_port, java
from tests.support.serve import wait_until

HADOOP = "3.5.0"
_ARTIFACTS = [f"org.apache.hadoop:hadoop-{part}:{HADOOP}" for part in ("hdfs", "common", "hdfs-client")]
_LOGGING = """log4j.rootLogger=WARN,out
log4j.appender.out=org.apache.log4j.ConsoleAppender
log4j.appender.out.layout=org.apache.log4j.PatternLayout
log4j.appender.out.layout.ConversionPattern=%d %p %c{1}: %m%n
"""


def _write_settings(directory, settings):
    properties = "".join(f"<property><name>{k}</name><value>{v}</value></property>" for k, v in settings.items())
    (directory / "hdfs-site.xml").write_text(f"<configuration>{properties}</configuration>")


def _hadoop_command(directory, settings, *arguments):
    local = {
        "hadoop.tmp.dir": directory / "tmp",
        "dfs.namenode.name.dir": (directory / "name").as_uri(),
        "dfs.datanode.data.dir": (directory / "data").as_uri(),
        "dfs.journalnode.edits.dir": directory / "journal",
        "dfs.namenode.http-address": "127.0.0.1:0",
        "dfs.datanode.hostname": "127.0.0.1",
        "dfs.datanode.ipc.address": "127.0.0.1:0",
        "dfs.datanode.http.address": "127.0.0.1:0",
        "dfs.heartbeat.interval": 1,
        "dfs.namenode.safemode.extension": 0,
        # Small blocks and pages, so that tests cross their edges.
        "dfs.blocksize": 4 << 20,
        "dfs.ls.limit": 100,
    }
    _write_settings(directory, local | settings)
    (directory / "log4j.properties").write_text(_LOGGING)
    # Hadoop insists on folders for its web pages, which its Maven artifacts leave out.
    for pages in ("hdfs", "datanode", "journal", "static"):
        (directory / "webapps" / pages).mkdir(parents=True, exist_ok=True)
    return java(os.pathsep.join([str(directory), classpath(f"hadoop-{HADOOP}", *_ARTIFACTS)]), *arguments)


class Hdfs(Service):
    """A NameNode and a DataNode in one process."""

    def __init__(self, directory):
        super().__init__(directory)
        self._data_port = free_port()
        self.address = f"hdfs://127.0.0.1:{self.port}"
        self.client_environment = {}

    def new_url(self):
        return f"{self.address}/{uuid.uuid4().hex}"

    def command(self):
        settings = {
            "fs.defaultFS": self.address,
            "dfs.datanode.address": f"127.0.0.1:{self._data_port}",
            "dfs.replication": 1,
        }
        return _hadoop_command(self.directory, settings, Path(__file__).with_name("Hdfs.java"))

    def is_ready(self):
        client = Client(self.address, {"dfs.client.failover.max.attempts": "0"})
        try:
            with client.create("/ready", WriteOptions(overwrite=True)) as file:
                file.write(b"ready")
        except (RuntimeError, OSError):
            return False
        return True


class _Node(Service):
    def __init__(self, directory, main_class):
        super().__init__(directory)
        self.address = f"{self.host}:{self.port}"
        self.settings = {}
        self._main_class = f"org.apache.hadoop.hdfs.{main_class}"

    def command(self):
        return _hadoop_command(self.directory, self.settings, self._main_class)

    def is_ready(self):
        with suppress(OSError), socket.create_connection((self.host, self.port), timeout=1):
            return True
        return False


class HdfsCluster:
    """A name service of two NameNodes, with a JournalNode and DataNodes that keep three replicas: a process each.

    As with Hadoop's defaults, a NameNode goes on offering a lost DataNode for ten minutes.
    """

    address = "hdfs://tests"

    def __init__(self, directory, datanodes):
        self.client_environment = {"HADOOP_CONF_DIR": str(directory)}
        self.namenodes = [_Node(directory / f"name-{n}", "server.namenode.NameNode") for n in range(2)]
        self.datanodes = [_Node(directory / f"data-{n}", "server.datanode.DataNode") for n in range(datanodes)]
        self._journal = _Node(directory / "journal", "qjournal.server.JournalNode")
        self._nodes = [self._journal, *self.namenodes, *self.datanodes]
        service = {"dfs.nameservices": "tests", "dfs.ha.namenodes.tests": "0,1"}
        service |= {f"dfs.namenode.rpc-address.tests.{n}": node.address for n, node in enumerate(self.namenodes)}
        _write_settings(directory, service)
        service |= {f"dfs.namenode.http-address.tests.{n}": f"127.0.0.1:{free_port()}" for n in range(2)}
        service |= {
            "fs.defaultFS": self.address,
            "dfs.namenode.shared.edits.dir": f"qjournal://{self._journal.address}/tests",
            "dfs.journalnode.rpc-address": self._journal.address,
            "dfs.journalnode.http-address": f"127.0.0.1:{free_port()}",
            "dfs.journalnode.enable.sync": "false",
        }
        for node in self._nodes:
            node.settings = service | {"dfs.datanode.address": node.address}
        for number, node in enumerate(self.namenodes):
            node.settings["dfs.ha.namenode.id"] = number

    def __enter__(self):
        first, second = self.namenodes
        try:
            self._journal.start()
            run_tool(*first.command(), "-format", "-nonInteractive", cwd=first.directory)
            shutil.copytree(first.directory / "name", second.directory / "name")
            with ThreadPoolExecutor() as pool:
                list(pool.map(_Node.start, self._nodes[1:]))
            self.activate(first)
            for namenode in self.namenodes:
                self.wait_for_datanodes(namenode)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in self._nodes:
            node.kill()

    def new_url(self):
        return f"{self.address}/{uuid.uuid4().hex}"

    def activate(self, namenode):
        """As a failover controller would. The JournalNode then refuses the other NameNode."""
        number = str(self.namenodes.index(namenode))
        run_tool(*self._tool(namenode, "DFSHAAdmin", "-transitionToActive", "--forceactive", number))

    def wait_for_datanodes(self, namenode):
        page = namenode.settings[f"dfs.namenode.http-address.tests.{self.namenodes.index(namenode)}"]

        def all_have_reported():
            with suppress(OSError, IndexError), closing(HTTPConnection(page, timeout=5)) as connection:
                connection.request("GET", "/jmx?qry=Hadoop:service=NameNode,name=FSNamesystemState")
                state = json.load(connection.getresponse())["beans"][0]
                return state["NumLiveDataNodes"] == len(self.datanodes) and not state["NumStaleStorages"]
            return False

        wait_until(all_have_reported)

    def _tool(self, node, name, *arguments):
        return _hadoop_command(node.directory, node.settings, f"org.apache.hadoop.hdfs.tools.{name}", *arguments)
