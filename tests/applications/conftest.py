import json
import os
import subprocess
import uuid

import pytest

import tabletdb

# An application gets only these of the caller's variables, so that no account, proxy or tracing setting reaches it.
INHERITED = (
    "PATH",
    "NO_GCE_CHECK",
    "METADATA_SERVER_DETECTION",
    "AWS_EC2_METADATA_DISABLED",
    "GRPC_ENABLE_FORK_SUPPORT",
)
NO_TELEMETRY = {"FEAST_USAGE": "False", "LANGSMITH_TRACING": "false", "OTEL_SDK_DISABLED": "true"}


@pytest.fixture
def instance():
    return f"i-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def stored(server, instance):
    """tabletdb's own client, on the application's instance."""
    with tabletdb.connect(server.address, instance=instance) as client:
        yield client


@pytest.fixture
def run(server, instance, tmp_path):
    """Run a program in the test's folder, with the instance as its first argument, and return its report.json."""
    environment = {name: os.environ[name] for name in INHERITED} | NO_TELEMETRY
    environment.update(BIGTABLE_EMULATOR_HOST=server.address, HOME=str(tmp_path))

    def run(program, *arguments):
        command = [*program, instance, *arguments]
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-8000:]
        report = tmp_path / "report.json"
        reported = json.loads(report.read_text())
        report.unlink()
        return reported

    return run
