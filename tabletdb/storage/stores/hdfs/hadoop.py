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
    "-Xms48m",
    "-Xmn24m",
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
    "dfs.datanode.socket.write.timeout": "60000",
    "dfs.client.retry.window.base": "200",
    "dfs.client.retry.interval-ms.get-last-block-length": "500",
    "dfs.client.block.write.locateFollowingBlock.initial.delay.ms": "5",
    "dfs.client.block.write.locateFollowingBlock.max.delay.ms": "500",
    "dfs.client.block.write.locateFollowingBlock.retries": "25",
    # With no DataNode to spare, go on with those that are left.
    "dfs.client.block.write.replace-datanode-on-failure.best-effort": "true",
}
_ACTIVE_NAMENODE_ONLY = "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"
# Every class whose methods or constructors we give arguments.
_CLASSES = (
    "java.lang.Class",
    "java.lang.reflect.Field",
    "java.lang.reflect.Method",
    "java.net.URI",
    "java.util.EnumSet",
    "java.util.Map",
    "org.apache.hadoop.fs.CreateFlag",
    "org.apache.hadoop.fs.FileSystem",
    "org.apache.hadoop.fs.Options$Rename",
    "org.apache.hadoop.fs.Path",
    "org.apache.hadoop.fs.permission.FsPermission",
    "org.apache.hadoop.hdfs.DFSClient",
    "org.apache.hadoop.hdfs.DistributedFileSystem",
    "org.apache.hadoop.hdfs.HdfsConfiguration",
    "org.apache.hadoop.hdfs.client.HdfsDataInputStream",
    "org.apache.hadoop.hdfs.client.HdfsDataOutputStream",
    "org.apache.hadoop.hdfs.client.HdfsDataOutputStream$SyncFlag",
    "org.apache.hadoop.hdfs.protocol.DatanodeInfo",
    "org.apache.hadoop.ipc.RemoteException",
    "org.apache.hadoop.security.UserGroupInformation",
)

_starting = threading.Lock()
_loaded: dict[str, Any] = {}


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
        if _loaded:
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
        _loaded.update({name.rpartition(".")[2]: _load(name) for name in _CLASSES})


def _load(name: str) -> Any:
    """JPype wraps a parameter's class at its first use, and crashes if another thread uses it half-wrapped."""
    loaded = jpype.JClass(name)
    for callable_ in (*loaded.class_.getMethods(), *loaded.class_.getConstructors()):
        for parameter in callable_.getParameterTypes():
            jpype.JClass(parameter)
            if parameter.isArray():
                jpype.JClass(parameter.getComponentType())
    return loaded


def java(name: str) -> Any:
    """One of the classes above, without its package."""
    return _loaded[name]


def private(instance: Any, name: str) -> Any:
    field = instance.getClass().getDeclaredField(name)
    field.setAccessible(True)
    return field.get(instance)


def call_private(instance: Any, name: str, argument: Any) -> None:
    for method in instance.getClass().getDeclaredMethods():
        if method.getName() == name:
            method.setAccessible(True)
            method.invoke(instance, jpype.JInt(argument) if isinstance(argument, int) else argument)


def byte_array(size: int) -> Any:
    return jpype.JByte[size]


def file_system(authority: str) -> Any:
    """A DistributedFileSystem. Name services, Kerberos and the user come from Hadoop's usual variables and files."""
    home = os.getenv("HADOOP_HOME")
    settings = os.getenv("HADOOP_CONF_DIR") or (home and f"{home}/etc/hadoop")
    return _file_system(authority, settings, os.getenv("HADOOP_USER_NAME"))


@cache
def _file_system(authority: str, settings: str | None, user: str | None) -> Any:
    configuration = java("HdfsConfiguration")()
    for file in (Path(settings, f"{name}-site.xml") for name in ("core", "hdfs") if settings):
        if file.exists():
            configuration.addResource(java("Path")(str(file)))
    for name, value in _SETTINGS.items():
        configuration.set(name, value)
    if configuration.get(f"dfs.ha.namenodes.{authority}") and not urlsplit(f"//{authority}").port:
        # An observer NameNode lags behind other clients' writes.
        configuration.set(f"dfs.client.failover.proxy.provider.{authority}", _ACTIVE_NAMENODE_ONLY)
    users = java("UserGroupInformation")
    users.setConfiguration(configuration)
    uri = java("URI")(f"hdfs://{authority}")
    if user and not users.isSecurityEnabled():
        return java("FileSystem").newInstance(uri, configuration, user)
    return java("FileSystem").newInstance(uri, configuration)


@contextmanager
def os_errors(url: str) -> Iterator[None]:
    """Turn Java's exceptions into one-line OSErrors."""
    try:
        yield
    except jpype.JException as error:
        is_remote = isinstance(error, java("RemoteException"))
        name = (error.getClassName() if is_remote else error.getClass().getName()).rpartition(".")[2]
        reason = (error.getMessage() or name).partition("\n")[0]
        raise _KINDS.get(name, OSError)(f"{url}: {reason}") from None
