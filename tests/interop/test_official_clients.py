"""Google's own clients and test suites, unchanged, against `tabletdb serve`."""

import hashlib
import os
import re
import subprocess
import sys
import uuid
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from google.longrunning import operations_pb2

from tests.interop import downloads
from tests.interop.clients.tour import LARGE, ROWS
from tests.interop.raw import INSTANCES, Api
from tests.support.serve import Serve, run_tabletdb

TOURS = [
    pytest.param(lambda _: [sys.executable, downloads.CLIENTS / "tour.py", "data"], id="python"),
    pytest.param(lambda _: [sys.executable, downloads.CLIENTS / "tour.py", "classic"], id="python-classic"),
    pytest.param(downloads.go_tour, id="go", marks=pytest.mark.slow),
    pytest.param(downloads.java_tour, id="java", marks=pytest.mark.slow),
    pytest.param(downloads.node_tour, id="node", marks=pytest.mark.slow),
]

STORED = sorted({**ROWS, b"m-large": LARGE, b"z-counter": (12).to_bytes(8)}.items())
PRINTED = [
    "counter 12",
    "filtered c0990,d0991,e0992",
    "cancelled after a0000",
    f"scanned 1002 {hashlib.sha256(b''.join(key + value for key, value in STORED)).hexdigest()}",
    "samples g,n,t",
]

# The rest want materialized views, IAM, sessions, encryption at rest or other cloud
# services, or (LargeReadsWritesAndScans) a larger row than the client accepts under BIGTABLE_EMULATOR_HOST.
GO_TESTS = [
    "AdminBackup",
    "AdminCopyBackup",
    "AdminCreateInstance",
    "AdminLogicalView",
    "AdminUpdateInstanceAndSyncClusters",
    "Aggregates",
    "AuthorizedView",
    "Autoscaling",
    "EnableChangeStream",
    "Execute",
    "FullReadStats",
    "Granularity",
    "HighlyConcurrentReadsAndWrites",
    "InstanceAdminClient_CreateAppProfile",
    "InstanceAdminClient_UpdateAppProfile",
    "InstanceUpdate",
    "NodeScalingFactor",
    "NoopMetricsProvider",
    "Pinger",
    "Presidents",
    "SampleRowKeys",
    "TableDeletionProtection",
    "UpdateFamilyValueType",
]


def environment_for(server, settings=()):
    cloud = ("GOOGLE_", "GCLOUD_", "BIGTABLE_", "PYTEST_", "PYTHONPATH")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(cloud)}
    environment.update(settings, BIGTABLE_EMULATOR_HOST=server.address)
    return environment


def run(server, *command, settings=(), **options):
    environment = environment_for(server, settings)
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600, **options)
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-4000:]
    return result.stdout


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("tour", TOURS)
def test_a_client_creates_writes_filters_increments_and_scans(server, tour, tmp_path):
    instance = f"i-{uuid.uuid4().hex[:8]}"
    assert run(server, *tour(tmp_path), instance).splitlines() == PRINTED
    api = Api(server.address, f"projects/tour/instances/{instance}")
    with api.channel:
        stored = api.rows(table_name=f"{api.instance}/tables/tour")
    assert [(key, cells[0].value) for key, cells in stored] == STORED


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("tour", [downloads.go_tour, downloads.java_tour, downloads.node_tour])
def test_a_client_makes_its_tour_with_tls_a_token_and_gzip(tour, tmp_path):
    certs = tmp_path / "certs"
    assert run_tabletdb("certs", certs).returncode == 0
    settings = {"TOUR_CA": str(certs / "ca.pem"), "TOUR_TOKEN": (certs / "cluster.token").read_text().strip()}
    with Serve(None, "--servers", "2", "--tls", certs) as server:
        # Node's TLS will not name a server by its IP address.
        named = SimpleNamespace(address=server.address.replace("127.0.0.1", "localhost"))
        assert run(named, *tour(tmp_path), "secured", settings=settings).splitlines() == PRINTED


def passed_python_tests(server, tmp_path, *arguments):
    python, source = downloads.python_suite()
    report = tmp_path / "report.xml"
    # The archive lies inside this repository, whose settings and conftest.py must not reach it.
    apart = ["-c", os.devnull, "--rootdir=.", "--confcutdir=.", "-p", "no:cacheprovider"]
    plugins = {"PYTHONPATH": str(downloads.CLIENTS / "plugins")}
    run(server, python, "-m", "pytest", "-q", *apart, f"--junitxml={report}", *arguments, cwd=source, settings=plugins)
    return [case.get("name") for case in ElementTree.parse(report).iter("testcase") if case.find("skipped") is None]


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_googles_python_system_tests(server, tmp_path):
    files = ["data", "v2_client/test_data_api.py", "v2_client/test_table_admin.py"]
    assert len(passed_python_tests(server, tmp_path, *(f"tests/system/{file}" for file in files))) == 142


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_googles_python_sql_tests(server, tmp_path):
    passed = passed_python_tests(server, tmp_path, "-p", "sql_only", "tests/system/data")
    names = ["query_simple", "against_target", "query_params", "metadata_on_empty_response"]
    # Each for the asyncio client and for the blocking one.
    assert Counter(name.partition("[")[0] for name in passed) == {f"test_execute_{name}": 2 for name in names}


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_googles_python_tests_through_an_authorized_view(server, tmp_path):
    passed = passed_python_tests(server, tmp_path, "-p", "views_only", "tests/system/data")
    assert passed.count("test_authorized_view_unauthenticated") == 2
    assert len(passed) == 140


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_googles_go_integration_tests(server):
    """In production mode they start no emulator of their own, and BIGTABLE_EMULATOR_HOST sends every call to us."""
    project = f"go-{uuid.uuid4().hex[:8]}"
    api = Api(server.address, f"projects/{project}/instances/instance")
    flags = ["-it.use-prod", f"-it.project={project}", "-it.instance=instance", "-it.cluster=cluster"]
    selection = f"-test.run=^TestIntegration_({'|'.join(GO_TESTS)})$"
    with api.channel:
        creation = {"parent": f"projects/{project}", "instance_id": "instance", "clusters": {"cluster": {}}}
        api.admin("CreateInstance", service=INSTANCES, **creation)
        printed = run(
            server, downloads.go_module() / "integration.test", "-test.v", "-test.parallel=8", selection, *flags
        )
        listing = operations_pb2.ListOperationsRequest(name=f"projects/{project}")
        operations = operations_pb2.OperationsStub(api.channel).ListOperations(listing).operations
    assert sorted(re.findall(r"^--- PASS: TestIntegration_(\w+)", printed, re.MULTILINE)) == sorted(GO_TESTS)
    assert any("/backups/mybackup-" in operation.name for operation in operations)


def test_the_documented_examples_run(server, tmp_path):
    page = (Path(__file__).parents[2] / "docs/google-clients.md").read_text()
    script, suite, view = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert run(server, sys.executable, "-c", script) == "b'Hello'\n"
    assert run(server, sys.executable, "-c", view) == "[b'en']\n"
    run(server, sys.executable, "-c", f"{suite}\ntest_a_new_table_is_empty(None)")
