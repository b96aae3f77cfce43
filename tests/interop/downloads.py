"""Google's clients and test suites, fetched and built once."""

import shutil
import sys
import tarfile
from pathlib import Path

from tests.support.maven import cached, classpath, run_tool

CLIENTS = Path(__file__).parent / "clients"

GO_MODULE, GO_VERSION = "cloud.google.com/go/bigtable", "v1.60.1"
JAVA_VERSION = "2.83.0"
NODE_VERSION = "7.2.0"
SUITE_VERSION = "2.35.0"


def go_module():
    def fetch(directory):
        directory.mkdir(exist_ok=True)
        (directory / "go.mod").write_text("module tour\n")
        run_tool("go", "get", "-t", f"{GO_MODULE}@{GO_VERSION}", cwd=directory)
        run_tool("go", "test", "-c", "-o", "integration.test", GO_MODULE, cwd=directory)

    return cached(f"bigtable-go-{GO_VERSION}", fetch)


def go_tour(scratch):
    run_tool("go", "build", "-o", scratch / "tour", shutil.copy(CLIENTS / "tour.go", scratch), cwd=go_module())
    return [scratch / "tour"]


def java_tour(scratch):
    return java("Tour.java")


def java(source):
    jars = classpath(f"bigtable-java-{JAVA_VERSION}", f"com.google.cloud:google-cloud-bigtable:{JAVA_VERSION}")
    return ["java", "-XX:TieredStopAtLevel=1", "-cp", jars, CLIENTS / source]


def node_tour(scratch):
    def fetch(directory):
        directory.mkdir(exist_ok=True)
        run_tool("npm", "install", "--prefix", directory, "--ignore-scripts", f"@google-cloud/bigtable@{NODE_VERSION}")

    modules = cached(f"bigtable-node-{NODE_VERSION}", fetch) / "node_modules"
    return ["env", f"NODE_PATH={modules}", "node", CLIENTS / "tour.js"]


def python_suite():
    """The interpreter and the directory for the system tests in the source archive of Google's Python client."""
    package = f"google-cloud-bigtable=={SUITE_VERSION}"

    def fetch(directory):
        run_tool(sys.executable, "-m", "venv", "--clear", directory)
        pip = [directory / "bin/python", "-m", "pip"]
        run_tool(*pip, "install", package, "pytest<8", "pytest-asyncio==0.21.2", "mock", "google-cloud-testutils")
        run_tool(*pip, "download", "--no-deps", "--no-binary", "google-cloud-bigtable", "--dest", directory, package)
        with tarfile.open(next(directory.glob("*.tar.gz"))) as archive:
            tests = [member for member in archive if member.name.split("/")[1:2] == ["tests"]]
            archive.extractall(directory, tests, filter="data")

    directory = cached(f"bigtable-python-{SUITE_VERSION}", fetch)
    return directory / "bin/python", directory / f"google_cloud_bigtable-{SUITE_VERSION}"
