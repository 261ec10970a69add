"""Test the source `pypi`, with an index on a loopback server."""

import functools
import json
import multiprocessing
import os
import time
from base64 import b64encode

import pytest
from pypi_simple import PYPI_SIMPLE_ENDPOINT
from support import publishers, replicas
from support.archives import write_download
from support.machine import write
from support.publishers import publish_nccl_wheel, publish_toolkit_wheels
from support.server import Handler, reply_with, send_file, sha256

from gpusetup.archives.download.pages import read_page
from gpusetup.common.urls import parse_url
from gpusetup.products.sources.pypi.location import PUBLIC_INDEX

NCCL = {"nccl": {"version": "2.30", "cuda": "13"}}


@pytest.fixture(autouse=True)
def mirror(machine, server):
    machine.env |= {"GPUSETUP_MIRROR": server.url}


def test_wheels_become_a_toolkit_of_one_release_and_leave_no_trace(machine, server):
    publish_toolkit_wheels(
        server, "13.4.2", "nvidia-nvjitlink>=13.4.2,<14", "nvidia-cufile==1; sys_platform == 'win32'"
    )
    for version in ("13.4.1", "13.4.2", "13.5.0"):
        data = publishers.make_wheel(
            "nvidia/cu13", {"include/nvJitLink.h": version, "cccl/lib/cmake/cub/x.cmake": ""}
        )
        server.upload("nvidia-nvjitlink", version, data, publishers.TAG)
    plan, before = machine.plan({"cuda": "13.4"}, source="pypi"), machine.snapshot()
    output = machine("apply", plan, "-n").err
    assert "pypi lacks these parts of CUDA 13.4.2: nvtx" in output

    machine("apply", plan)
    target = machine.prefix / "cuda-13.4"
    assert (target / "include/nvJitLink.h").read_text() == "13.4.2"
    assert (target / "lib/cmake/cub/x.cmake").is_file()
    assert (
        os.readlink(target / "lib/libcudart.so")
        == os.readlink(target / "lib64/libcudart.so")
        == "libcudart.so.13"
    )
    assert (target / "bin/nvcc").stat().st_mode & 0o777 == 0o755
    assert (target / "licenses/nvidia_cublas/License.txt").is_file()
    assert json.loads((target / "version.json").read_text())["cuda"]["version"] == "13.4.2"
    assert machine("verify", "--json").json["findings"] == []
    server.requests.clear()
    assert not machine("apply", plan, "--json").json["changed"]
    assert server.requests == []
    machine("uninstall", plan)
    assert machine.snapshot() == before


def test_before_13_there_is_no_nvcc_and_that_is_said_first(machine, server):
    publish_toolkit_wheels(server, "12.9.1")
    with_nvcc = machine.plan({"cuda": {"version": "12", "parts": ["nvcc"]}}, source="pypi")
    assert "without: compiler" in machine.refuses("apply", with_nvcc)
    plan = machine.plan({"cuda": "12"}, source="pypi")
    assert "the wheels of CUDA 12.9.1 have no nvcc" in machine("apply", plan, "-n").err
    assert not any("runtime_cu12" in path for path, _ in server.requests)
    machine("apply", plan)
    assert os.listdir(machine.prefix / "cuda-12.9/include/crt") == ["host_config.h"]
    assert not (machine.prefix / "cuda-12.9/include/__init__.py").exists()


@pytest.mark.parametrize(
    ("fault", "expected"),
    [("yanked", "was yanked from the index: it is broken"), ("absent", "is not on the index")],
)
def test_an_incomplete_release_is_refused_by_name_and_else_passed_over(machine, server, fault, expected):
    publish_toolkit_wheels(server, "13.5.0")
    publish_toolkit_wheels(server, "13.5.1", **{fault: ["cuda_nvcc"]})
    refusal = machine.refuses("apply", machine.plan({"cuda": "13.5.1"}, source="pypi"))
    assert f"CUDA 13.5.1 are incomplete: nvidia-cuda-nvcc==13.5.1.* {expected}" in refusal
    preview = machine("apply", machine.plan({"cuda": "13.5"}, source="pypi"), "-n")
    assert "cuda 13.5.0: install from pypi" in preview.out
    assert expected in preview.err


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"yanked": ""}, "nccl 2.30 was yanked"),
        ({"tag": "win_amd64"}, "only for win_amd64"),
        ({"cuda": 12}, "only for CUDA 12, not for 13"),
        ({"version": "2.30.7rc1"}, "has no nccl 2.30"),
    ],
)
def test_a_library_that_cannot_be_had_says_why(machine, server, keys, expected):
    publish_nccl_wheel(server, **{"version": "2.30.7", "cuda": 13} | keys)
    assert expected in machine.refuses("apply", machine.plan(NCCL, source="pypi"))


def test_a_plans_own_wheel_for_another_platform_is_refused(machine):
    data = publishers.make_wheel("nvidia/nccl", replicas.nccl_tree("2.30.7"))
    download = write_download(machine, data, "nvidia_nccl_cu13-2.30.7-py3-none-manylinux_2_27_ppc64le.whl")
    plan = machine.plan({"nccl": {"version": "2.30", "downloads": [download]}})
    assert "is a wheel for manylinux_2_27_ppc64le" in machine.refuses("apply", plan, "-n")


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (
            reply_with(200, b"<html><form><a href='/help'>Sign in</a>", Content_Type="text/html"),
            "may be a login page",
        ),
        (reply_with(200, b"[1]", Content_Type="application/json"), "gave no list of files"),
        (reply_with(401), "it needs a login"),
        (reply_with(503), "cannot read the index of pypi"),
    ],
)
def test_an_index_that_gives_no_list_is_named(machine, server, reply, expected):
    server.add("simple/cuda-toolkit/", b"", *[reply] * 3)
    assert expected in machine.refuses("apply", machine.plan(NCCL, source="pypi"))


def test_an_index_that_redirects_through_plain_http_is_refused(machine, server):
    publish_nccl_wheel(server, "2.30.4", 13)
    page = "simple/nvidia-nccl-cu13/"
    # The server is also the proxy, so the request for index.invalid reaches it and nothing else.
    server.add(page, server.files[f"/{page}"], reply_with(302, Location="http://index.invalid/hop"))
    server.add("hop", b"", reply_with(302, Location=f"{server.url}/{page}"))
    proxy = {"http_proxy": server.url, "no_proxy": "127.0.0.1"}
    output = machine.refuses("lock", machine.plan(NCCL, source="pypi"), env=proxy)
    assert "redirects through plain http" in output


def test_a_busy_index_is_asked_again_when_it_says(machine, server):
    publish_nccl_wheel(server, "2.30.4", 13)
    first_request_time = functools.cache(time.monotonic)

    def reply_busy_for_two_seconds(handler, data):
        if first_request_time() + 2 > time.monotonic():
            handler.answer(429, Retry_After=2)
        else:
            send_file(handler, data)

    server.queued_replies["/simple/nvidia-nccl-cu13/"] = [reply_busy_for_two_seconds] * 3
    machine("lock", machine.plan(NCCL, source="pypi"))
    assert "2.30.4" in (machine.directory / "plan.yaml.lock").read_text()


@pytest.mark.parametrize("redirected", ["simple", "packages"])
@pytest.mark.parametrize("headers", [{"Content_Length": 1 << 40}, {"Transfer_Encoding": "chunked"}], ids=str)
def test_the_endless_body_of_a_redirect_is_not_read(machine, server, redirected, headers):
    publish_nccl_wheel(server, "2.30.4", 13)
    [path] = [path for path in server.files if path.startswith(f"/{redirected}/") and "nccl" in path]

    def redirect_and_stall(handler, data):
        handler.answer(302, b"ffff\r\n", Location=path, **headers)
        server.released.wait(60)

    server.queued_replies[path] = [redirect_and_stall]
    machine("apply", machine.plan(NCCL, source="pypi"), env={"GPUSETUP_TIMEOUT": "600"}, timeout=50)
    assert machine.list_installs() == [("nccl", "2.30.4")]


def test_a_lock_names_no_host_and_outlasts_a_yank_and_a_directory_serves_offline(machine, server):
    publish_nccl_wheel(server, "2.30.4", 13)
    plan = machine.plan(NCCL, source="pypi")
    machine("lock", plan)
    lock = (machine.directory / "plan.yaml.lock").read_text()
    assert '"pypi:nvidia-nccl-cu13/nvidia_nccl_cu13-2.30.4-' in lock
    assert "127.0.0.1" not in lock
    page = server.files["/simple/nvidia-nccl-cu13/"]
    server.add("simple/nvidia-nccl-cu13/", page.replace(b"<a ", b"<a data-yanked "))
    publish_nccl_wheel(server, "2.30.7", 13)
    machine("fetch", plan, "--to", "directory")
    machine.delete_state()
    server.requests.clear()
    machine("apply", plan, "--from", "directory", "--offline")
    assert (machine.list_installs(), server.requests) == ([("nccl", "2.30.4")], [])


def test_offline_resolves_from_what_was_last_read(machine, server):
    publish_toolkit_wheels(server, "13.4.2")
    plan = machine.plan({"cuda": "latest"}, source="pypi")
    assert "Run once without --offline" in machine.refuses("apply", plan, "--offline")
    machine("fetch", plan)
    server.requests.clear()
    machine("apply", plan, "--offline")
    assert server.requests == []
    machine("cache", "clean")
    assert not (machine.cache / "pages").exists()


@pytest.mark.parametrize("place", ["PIP_INDEX_URL", ".config/pip/pip.conf"])
def test_pips_index_is_used_with_its_password_and_in_json(machine, server, place):
    def private(handler, data):
        allowed = handler.headers.get("Authorization") == f"Basic {b64encode(b'me:SECRET').decode()}"
        kind = {"Content_Type": "application/vnd.pypi.simple.v1+json"}
        if not allowed:
            handler.answer(401)
        elif handler.path.endswith("/"):
            handler.answer(200, data, **kind)
        else:
            send_file(handler, data)

    name, data = (
        "nvidia_nccl_cu13-2.30.7-py3-none-any.whl",
        publishers.make_wheel("n", replicas.nccl_tree("2.30.7")),
    )
    files = [{"filename": name, "url": f"{server.url}/f/{name}", "hashes": {"sha256": sha256(data)}}]
    page = {"meta": {"api-version": "1.0"}, "name": "nvidia-nccl-cu13", "files": files}
    server.add("own/nvidia-nccl-cu13/", json.dumps(page).encode(), private, private)
    server.add(f"f/{name}", data, private)
    index = server.url.replace("//", "//me:SECRET@") + "/own"
    del machine.env["GPUSETUP_MIRROR"]
    if place.startswith("PIP"):
        machine.env[place] = index
    else:
        write(machine.home / place, f"\ufeff[global]\r\nindex-url = {index}\r\n")
    assert "SECRET" not in machine("apply", machine.plan(NCCL, source="pypi"), "-v").text
    kept = [
        path
        for directory in (machine.state.parent, machine.prefix)
        for path in directory.rglob("*")
        if path.is_file()
    ]
    assert [path for path in kept if b"SECRET" in path.read_bytes()] == []


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("index-url = x", "cannot be read as pip's settings"),
        ("[global]\nindex-url = file:///wheels", "is not an http or https URL"),
        ("[install]\nindex_url = http://index.invalid/simple", "is plain http"),
    ],
)
def test_pips_settings_that_cannot_be_used_are_named(machine, settings, expected):
    del machine.env["GPUSETUP_MIRROR"]
    machine.env["PIP_CONFIG_FILE"] = str(write(machine.directory / "pip.conf", settings))
    refusal = machine.refuses("apply", machine.plan(NCCL, source="pypi"))
    assert expected in refusal
    assert "pip.conf" in refusal


def test_the_public_index_is_the_one_that_other_clients_use():
    assert f"{PUBLIC_INDEX}/" == PYPI_SIMPLE_ENDPOINT


def test_a_page_is_read_once_and_its_connection_serves_the_download(machine, server, monkeypatch):
    client_ports = []
    monkeypatch.setattr(Handler, "protocol_version", "HTTP/1.1")
    monkeypatch.setattr(
        server, "verify_request", lambda request, address: client_ports.append(address) or True
    )
    publish_nccl_wheel(server, "2.30.7", 13)
    machine("apply", machine.plan(NCCL, source="pypi"))
    paths = [path for path, _ in server.requests]
    assert paths.count("/simple/nvidia-nccl-cu13/") == 1
    assert len(client_ports) < len(paths)


@pytest.mark.thorough
def test_a_page_in_html_may_have_a_base_and_other_links(machine, server):
    publish_nccl_wheel(server, "2.30.7", 13)
    (path,) = (path for path in server.files if path.endswith(".whl"))
    directory, _, name = path.rpartition("/")
    link = f"<A HREF='{name}#sha256={sha256(server.files[path])}'>\n  {name}\n</A>"
    page = f'<base href="{directory}/"><a href="#top">up</a><a>no link</a>{link}<br>text'
    server.files["/simple/nvidia-nccl-cu13/"] = page.encode()
    machine("apply", machine.plan(NCCL, source="pypi"))
    assert machine.list_installs() == [("nccl", "2.30.7")]


@pytest.mark.thorough
def test_a_kept_connection_that_the_server_drops_is_replaced(server, monkeypatch):
    def drop(handler, data):
        handler.close_connection = True

    monkeypatch.setattr(Handler, "protocol_version", "HTTP/1.1")
    url = parse_url(server.add("page", b"text", send_file, drop)["url"])
    assert [read_page(url, optional=True).body for _ in range(2)] == [b"text", b"text"]


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_has_its_own_connections(server, monkeypatch):
    def send_port(handler, data):
        handler.answer(200, str(handler.client_address[1]).encode())

    monkeypatch.setattr(Handler, "protocol_version", "HTTP/1.1")
    url = parse_url(server.add("port", b"", send_port, send_port)["url"])
    parents_port = read_page(url).body
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(read_page, [url]).body != parents_port


@pytest.mark.thorough
def test_an_index_that_serves_one_connection_at_a_time_is_not_blocked(machine, server, monkeypatch):
    monkeypatch.setattr(Handler, "protocol_version", "HTTP/1.1")
    monkeypatch.setattr(server, "process_request", server.process_request_thread)
    publish_toolkit_wheels(server, "13.4.2")
    machine("apply", machine.plan({"cuda": "13.4"}, source="pypi"), timeout=25)
    assert machine.list_installs() == [("cuda", "13.4.2")]


def test_versions_follows_the_default_source_where_that_has_the_product(machine, server):
    publishers.publish_nccl_wheel(server, "2.30.7", 12)
    machine.env |= {"GPUSETUP_SOURCE": "pypi", "GPUSETUP_MIRROR": server.url}
    listed = machine("versions", "nccl", "--json").json
    assert (listed["source"], [row["version"] for row in listed["versions"]]) == ("pypi", ["2.30.7"])
    assert machine("versions", "driver", "--offline", "--json").json["source"] == "nvidia"
