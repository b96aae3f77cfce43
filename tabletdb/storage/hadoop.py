"""Hadoop's own HDFS client, in a JVM inside this process. Its calls release the GIL.

No client without Java leaves a dead DataNode out of a new block's pipeline, so with those most new files fail until
the NameNode gives the node up, ten minutes later.
"""

import importlib.util
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import jpype
import jpype.config

from tabletdb.protocol.errors import FailedPrecondition

# Apache publishes the client on PyPI only as a part of pyspark.
_JARS = ("hadoop-client-api-*", "hadoop-client-runtime-*", "slf4j-api-*", "jcl-over-slf4j-*")
_JVM_OPTIONS = (
    "-Xrs",  # Signals stay Python's.
    "-Xms32m",
    "-Xmx256m",
    "-XX:+UseSerialGC",
    "-XX:+DisableExplicitGC",  # JPype asks for a full collection whenever the process grows.
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "--enable-native-access=ALL-UNNAMED",
    "-Dslf4j.internal.verbosity=ERROR",  # Hadoop's log goes nowhere, and need not say so.
)
# Hadoop's defaults suit batch jobs, which would rather wait for minutes, or for ever, than try elsewhere.
_SETTINGS = {
    "ipc.client.rpc-timeout.ms": "5000",
    "ipc.client.connect.timeout": "3000",
    "ipc.client.connect.max.retries": "0",
    "ipc.client.connect.max.retries.on.timeouts": "0",
    "dfs.client.failover.sleep.base.millis": "100",
    "dfs.client.failover.sleep.max.millis": "1000",
    "dfs.client.socket-timeout": "4000",
    "dfs.datanode.socket.write.timeout": "4000",
    "dfs.client.retry.window.base": "200",
    "dfs.client.retry.interval-ms.get-last-block-length": "500",
    "dfs.client.block.write.locateFollowingBlock.initial.delay.ms": "5",
    "dfs.client.block.write.locateFollowingBlock.max.delay.ms": "500",
    "dfs.client.block.write.locateFollowingBlock.retries": "25",
    # With no DataNode to spare, go on with those that are left.
    "dfs.client.block.write.replace-datanode-on-failure.best-effort": "true",
}
_ACTIVE_NAMENODE_ONLY = "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"
_starting = threading.Lock()


class LengthUnknown(OSError):
    """No DataNode vouches for the length of an open file's last block, as after they have all restarted."""


_KINDS = {
    "FileNotFoundException": FileNotFoundError,
    "FileAlreadyExistsException": FileExistsError,
    "AlreadyBeingCreatedException": FileExistsError,
    "AccessControlException": PermissionError,
    "CannotObtainBlockLengthException": LengthUnknown,
}


def start_jvm() -> None:
    with _starting:
        if jpype.isJVMStarted():
            return
        if not ((spark := importlib.util.find_spec("pyspark")) and spark.origin):
            raise ModuleNotFoundError(name="pyspark")
        jars = [str(jar) for name in _JARS for jar in Path(spark.origin).with_name("jars").glob(name)]
        # Nothing is left to save at exit, and Hadoop's hooks would wait on a cluster that may not answer.
        jpype.config.onexit = False
        try:
            jpype.startJVM(*_JVM_OPTIONS, classpath=jars, convertStrings=True, interrupt=False)
        except (OSError, RuntimeError, ValueError, jpype.JVMNotSupportedException) as error:
            raise FailedPrecondition(f"HDFS needs Java 17 or later: install it, or set JAVA_HOME ({error})") from None


@cache
def java(name: str) -> Any:
    return jpype.JClass(name)


def hadoop(name: str) -> Any:
    return java(f"org.apache.hadoop.{name}")


def byte_array(size: int) -> Any:
    return jpype.JByte[size]


def file_system(authority: str) -> Any:
    """A DistributedFileSystem. Name services, Kerberos and the user come from Hadoop's usual variables and files."""
    home = os.getenv("HADOOP_HOME")
    settings = os.getenv("HADOOP_CONF_DIR") or (home and f"{home}/etc/hadoop")
    return _file_system(authority, settings, os.getenv("HADOOP_USER_NAME"))


@cache
def _file_system(authority: str, settings: str | None, user: str | None) -> Any:
    configuration = hadoop("hdfs.HdfsConfiguration")()
    for file in (Path(settings, f"{name}-site.xml") for name in ("core", "hdfs") if settings):
        if file.exists():
            configuration.addResource(hadoop("fs.Path")(str(file)))
    for name, value in _SETTINGS.items():
        configuration.set(name, value)
    if configuration.get(f"dfs.ha.namenodes.{authority}") and not urlsplit(f"//{authority}").port:
        # An observer NameNode lags behind other clients' writes.
        configuration.set(f"dfs.client.failover.proxy.provider.{authority}", _ACTIVE_NAMENODE_ONLY)
    users = hadoop("security.UserGroupInformation")
    users.setConfiguration(configuration)
    uri = java("java.net.URI")(f"hdfs://{authority}")
    if user and not users.isSecurityEnabled():
        return hadoop("fs.FileSystem").newInstance(uri, configuration, user)
    return hadoop("fs.FileSystem").newInstance(uri, configuration)


@contextmanager
def os_errors(url: str) -> Iterator[None]:
    """Turn Java's exceptions into one-line OSErrors."""
    try:
        yield
    except jpype.JException as error:
        is_remote = isinstance(error, hadoop("ipc.RemoteException"))
        name = (error.getClassName() if is_remote else error.getClass().getName()).rpartition(".")[2]
        reason = (error.getMessage() or name).partition("\n")[0]
        raise _KINDS.get(name, OSError)(f"{url}: {reason}") from None
