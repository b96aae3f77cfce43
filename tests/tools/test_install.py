"""The package works away from its checkout, at the edges of its bounds and beside other packages."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.bounds import EXTRAS, PYTHONS, lowest_requirements
from tests.support.maven import CACHE, cached, run_tool

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

CHECKOUT = Path(__file__).parents[2]
PROGRAMS = Path(__file__).with_name("installed")
UV = [find_uv_bin(), "--cache-dir", CACHE / "uv"]


def call(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "PYSPARK"))}
    environment.pop("SPARK_HOME", None)
    # Unoptimised C compiles several times faster.
    environment.update(CFLAGS="-O0 -g0", FEAST_USAGE="False")
    finished = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def interpreter(version):
    """This machine's Python of that version, or else conda-forge's."""
    if version == "{}.{}".format(*sys.version_info):
        return sys.executable
    found = subprocess.run([*UV, "python", "find", "--no-project", version], capture_output=True, text=True)
    if found.returncode == 0:
        return found.stdout.strip()
    assert shutil.which("micromamba"), f"install Python {version}, or micromamba to fetch it"

    def fetch(directory):
        shutil.rmtree(directory, ignore_errors=True)
        run_tool("micromamba", "create", "-y", "-p", directory, "-c", "conda-forge", f"python={version}")

    return cached(f"python-{version}", fetch) / "bin/python"


def install(directory, *requirements, python):
    """The Python of a new environment that has passed `pip check`."""
    call(*UV, "venv", "--python", python, "venv", cwd=directory)
    installed = directory / "venv/bin/python"
    call(*UV, "pip", "install", "--python", installed, "pip", *map(str, requirements), cwd=directory)
    call(installed, "-m", "pip", "check", cwd=directory)
    return installed


def tour(python, directory, *neighbours):
    printed = call(python, PROGRAMS / "tour.py", CHECKOUT / "README.md", *neighbours, cwd=directory)
    assert "b'org.example/0001' b'<p>Page 1'" in printed


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the checkout's files as they are now, without anything that was built."""
    path = tmp_path_factory.mktemp("repository")
    for name in call("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT).split("\0"):
        if (CHECKOUT / name).is_file():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, path / name)
    call("git", "init", cwd=path)
    call("git", "add", ".", cwd=path)
    call("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "All", cwd=path)
    return path


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """For the oldest Python. It is built from the sdist, which so must be whole."""
    path = tmp_path_factory.mktemp("dist")
    call(*UV, "build", "--python", interpreter(PYTHONS[0]), "--out-dir", path, cwd=repository)
    [built] = path.glob("*.whl")
    return built


def test_the_lowest_version_of_everything(wheel, tmp_path):
    python = install(tmp_path, f"{wheel}[{','.join(EXTRAS)}]", *lowest_requirements(), python=interpreter(PYTHONS[0]))
    tour(python, tmp_path)
    call(python, PROGRAMS / "oldest_spark.py", cwd=tmp_path)


def test_the_newest_python_from_a_git_url(repository, tmp_path):
    # Nobody should need LevelDB's headers or a Rust compiler.
    wheels_only = "--only-binary=:all:", "--no-binary=tabletdb"
    url = f"tabletdb @ git+{repository.as_uri()}"
    python = install(tmp_path, *wheels_only, url, "pytest", python=interpreter(PYTHONS[-1]))
    tour(python, tmp_path)
    (tmp_path / "test_plugin.py").write_text("def test_it(tabletdb_client):\n    assert not tabletdb_client.tables()\n")
    assert "1 passed" in call(python, "-m", "pytest", "-q", "test_plugin.py", cwd=tmp_path)


@pytest.mark.parametrize(
    ("requirement", "module"),
    [
        ("apache-beam[gcp]==2.79.0", "apache_beam.io.gcp.bigtableio"),
        ("feast[gcp]==0.69.0", "feast.infra.online_stores.bigtable"),
    ],
    ids=["beam", "feast"],
)
def test_beside(wheel, tmp_path, requirement, module):
    tour(install(tmp_path, f"{wheel}[pandas]", requirement, python=interpreter(PYTHONS[0])), tmp_path, module)
