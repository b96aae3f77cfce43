import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.maven import cached, run_tool


@pytest.fixture(scope="session")
def spark_files(tmp_path_factory):
    """Holds the executors' logs, and the event log, which has all that Spark's UI shows."""
    return tmp_path_factory.mktemp("spark")


@pytest.fixture(scope="session")
def spark(server, spark_files):
    """A cluster with two executors, each a process of its own. It tries a failed task once more."""
    import pyspark

    import tabletdb.client.spark
    from tabletdb.client.mapreduce.on_spark import spark_session

    quick_start = "-XX:+UseSerialGC -XX:TieredStopAtLevel=1"
    settings = {
        "spark.driver.extraJavaOptions": quick_start,
        "spark.executor.extraJavaOptions": quick_start,
        "spark.default.parallelism": "2",
        "spark.sql.shuffle.partitions": "2",
        "spark.task.maxFailures": "2",
        "spark.sql.session.timeZone": "America/New_York",
        "spark.sql.warehouse.dir": str(spark_files / "warehouse"),
        "spark.eventLog.enabled": "true",
        "spark.eventLog.dir": spark_files.as_uri(),
        "spark.eventLog.compress": "false",
    }
    # The executors keep their logs in Spark's home, so it gets one of its own.
    home = spark_files / "home"
    home.mkdir()
    for part in ("bin", "jars", "python"):
        (home / part).symlink_to(Path(pyspark.__file__).with_name(part))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_HOME", str(home))
        with spark_session("local-cluster[2,1,1024]", "tests", settings) as session:
            tabletdb.client.spark.register(session, server.address)
            yield session


@pytest.fixture(scope="session")
def python_docs():
    """The tutorial and the FAQ from Debian's python3-doc, whose files are in the package that it depends on."""

    def fetch(directory):
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        depends = subprocess.run(["apt-cache", "depends", "python3-doc"], capture_output=True, text=True, check=True)
        [package] = re.findall(r"Depends: (python3\.\d+-doc)", depends.stdout)
        run_tool("apt-get", "download", package, cwd=directory)
        [archive] = directory.glob("*.deb")
        run_tool("dpkg-deb", "-x", archive, directory / "package")
        [html] = directory.glob("package/usr/share/doc/python3.*[0-9]/html")
        for part in ("tutorial", "faq"):
            shutil.copytree(html / part, directory / "html" / part)
        shutil.rmtree(directory / "package")

    return cached("python3-doc", fetch) / "html"
