import os

import pytest

pytest.register_assert_rewrite("support")

from support.machine import Machine  # noqa: E402
from support.server import Server  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--real", action="store_true", help="also run the tests that download real packages")


def pytest_runtest_setup(item):
    if item.get_closest_marker("real") and not (item.config.getoption("--real") or os.environ.get("CI")):
        pytest.skip("downloads real packages; run with --real")


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def tool(machine, server):
    """Writes a plan that installs one download as the custom component `tool`."""

    def plan(data, name="tool.tar.gz", *first, pinned=True, plan="plan.yaml", **keys):
        download = server.add(name, data, *first)
        if not pinned:
            del download["sha256"]
        return machine.plan({"tool": {"kind": "custom", "downloads": [download], **keys}}, plan)

    return plan
