"""Test that the indexes, certificates, proxies and passwords of pip, uv and conda are followed."""

import os
import subprocess
from base64 import b64encode

import pytest
from support import hosts
from support.machine import require_programs, write
from support.publishers import publish_nccl_conda, publish_nccl_wheel, publish_toolkit_wheels
from support.server import Handler, Server, reply_with

NCCL = "install nccl --cuda 12"


@pytest.fixture(autouse=True)
def outside(machine):
    """Yield a proxy that refuses everything, and so records each request for a public server."""
    with Server() as proxy:
        proxy.RequestHandlerClass = RefusingProxy
        del machine.env["GPUSETUP_MIRROR"]
        machine.env |= {"https_proxy": proxy.url, "HTTPS_PROXY": proxy.url, "no_proxy": "127.0.0.1,localhost"}
        yield proxy


class RefusingProxy(Handler):
    def do_CONNECT(self):
        self.server.requests.append((self.path, self.headers))
        self.send_response(403)
        self.end_headers()


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    require_programs("openssl")
    name = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    name += ["-addext", "basicConstraints=CA:FALSE"]
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "-", *name]
    pem = subprocess.run(command, check=True, capture_output=True).stdout
    return write(tmp_path_factory.mktemp("keys") / "server.pem", pem)


def publish(server):
    publish_nccl_wheel(server, "2.27.7", 12)
    publish_nccl_conda(server, "2.26.5.1", 12)


def configure(machine, settings, **values):
    """Set variables, and write files under the home directory. A name with ./ is in the working directory."""
    for name, text in settings.items():
        text = text.format(**values)
        if name.startswith("./"):
            write(machine.directory / name, text)
        elif "." in name:
            write(machine.home / name, text, 0o600)
        else:
            machine.env[name] = text


def logins(server):
    return {headers.get("Authorization") for _, headers in server.requests}


def basic(login):
    return f"Basic {b64encode(login.encode()).decode()}"


INDEXES = {
    "pip": ({"PIP_INDEX_URL": "{url}/simple"}, "pypi"),
    "uv's variable": ({"UV_DEFAULT_INDEX": "own={url}/simple/"}, "pypi"),
    "uv.toml": ({".config/uv/uv.toml": '\ufeff[[index]]\r\nurl = "{url}/simple"\r\ndefault = true'}, "pypi"),
    "a project": ({"./pyproject.toml": '[tool.uv.pip]\nindex-url = "{url}/simple"'}, "pypi"),
    "a workspace": (
        {
            "./pyproject.toml": '[tool.uv]\nindex-url = "{url}/simple"',
            "./member/pyproject.toml": "[tool.uv]\npackage = false",
            "UV_PROJECT": "member",
        },
        "pypi",
    ),
    "beside PyTorch's": (
        {"PIP_INDEX_URL": "{url}/whl/cu128", ".pip/pip.conf": "[global]\nindex-url = {url}/simple"},
        "pypi",
    ),
    "uv's first": (
        {
            "UV_INDEX": "{url}/simple",
        },
        "pypi",
    ),
    "alias": ({".condarc": "channel_alias: {url}"}, "conda-forge"),
    "custom": ({".condarc": "custom_channels:\n  conda-forge: ${{SITE}}", "SITE": "{url}"}, "conda-forge"),
    "channels": ({"CONDA_CHANNELS": "defaults,{url}/conda-forge"}, "conda-forge"),
    "mamba": ({".mambarc": "mirrored_channels:\n  conda-forge: [{url}/conda-forge]"}, "conda-forge"),
}


@pytest.mark.parametrize("name", INDEXES)
@pytest.mark.sampled("uv.toml", "custom")
def test_a_sites_index_is_used_and_no_public_one_is_asked(machine, server, outside, name):
    settings, source = INDEXES[name]
    publish(server)
    configure(machine, settings, url=server.url)
    assert f"installed from {source}" in machine(*NCCL.split()).out
    assert outside.requests == []


def test_a_sites_index_that_refuses_or_is_forbidden_is_not_bypassed(machine, server, outside):
    server.add("simple/cuda-toolkit/", b"", reply_with(401))
    assert "needs a login" in machine.refuses(*NCCL.split(), env={"PIP_INDEX_URL": f"{server.url}/simple"})
    for project in ("cuda-toolkit", *(f"nvidia-nccl-cu{major}" for major in (11, 12, 13))):
        server.add(f"simple/{project}/", b"", reply_with(403))
    first_index = {"UV_INDEX": f"{server.url}/simple"}
    assert "needs a login" in machine.refuses(*NCCL.split(), "--source", "pypi", env=first_index)
    assert "`no-index` in PIP_NO_INDEX" in machine.refuses(*NCCL.split(), env={"PIP_NO_INDEX": "1"})
    assert outside.requests == []


def test_the_public_channel_is_asked_only_for_what_wheels_never_have(machine, server, outside):
    hosts.write_sysroot(machine, hosts.compiler_files("12"))
    publish_toolkit_wheels(server, "13.0.2")
    machine.env["PIP_INDEX_URL"] = f"{server.url}/simple"
    assert "install from pypi" in machine("install", "nvcc@13.0", "-n").out
    assert outside.requests == []
    assert "may lack gdb, so a public index is asked" in machine.refuses("install", "cuda-gdb@13.0", "-n")
    assert outside.requests != []


TRUST = {
    "pip's cert": ({"PIP_CERT": "{pem}"}, "pypi"),
    "pip's cert, for conda": ({"PIP_CERT": "{pem}"}, "conda-forge"),
    "trusted-host": ({"PIP_TRUSTED_HOST": "127.0.0.1"}, "pypi"),
    "uv": ({".config/uv/uv.toml": 'allow-insecure-host = ["{url}"]'}, "pypi"),
    "ssl_verify": ({".condarc": "ssl_verify: {pem}"}, "conda-forge"),
    "no ssl_verify": ({".condarc": "ssl_verify: false"}, "conda-forge"),
}


@pytest.mark.parametrize("name", TRUST)
@pytest.mark.sampled("pip's cert, for conda")
def test_a_sites_certificate_is_refused_until_a_setting_trusts_it(machine, certificate, name):
    settings, source = TRUST[name]
    with Server(certificate) as server:
        publish(server)
        command = [*NCCL.split(), "--source", source, "--mirror", server.url]
        assert "is not trusted" in machine.refuses(*command)
        configure(machine, settings, pem=certificate, url=server.url)
        assert "Insecure" not in machine(*command).err


@pytest.mark.parametrize("source", ["pypi", "conda-forge"])
@pytest.mark.parametrize("tool", ["pip", "conda"])
@pytest.mark.sampled("pip-conda-forge")
def test_a_public_index_is_asked_through_any_tools_proxy(machine, outside, tool, source):
    del machine.env["https_proxy"], machine.env["HTTPS_PROXY"]
    settings = {"pip": {"PIP_PROXY": "{url}"}, "conda": {".condarc": "proxy_servers:\n  https: {url}"}}
    configure(machine, settings[tool], url=outside.url.replace("//", "//me:SECRET@"))
    refusal = machine.refuses("versions", "nccl", "--source", source)
    assert "the proxy answered HTTP 403" in refusal
    assert "SECRET" not in refusal
    assert {headers["Proxy-Authorization"] for _, headers in outside.requests} == {basic("me:SECRET")}


PASSWORDS = {
    "the URL first": ("me:right@", {".netrc": "machine 127.0.0.1 login me password wrong"}),
    "netrc": ("", {".netrc": "machine 127.0.0.1 login me password right\ndefault login a password b"}),
    "netrc's default": ("", {".netrc": "default login me password right"}),
}


@pytest.mark.parametrize("source", ["pypi", "conda-forge"])
@pytest.mark.parametrize("name", PASSWORDS)
@pytest.mark.sampled("netrc's default-pypi", "the URL first-conda-forge")
def test_a_password_goes_to_the_index_and_not_to_where_it_redirects(machine, server, name, source):
    login, settings = PASSWORDS[name]
    with Server() as storage:
        publish(storage)
        elsewhere = storage.url.replace("127.0.0.1", "localhost")
        for path in storage.files:
            server.add(path[1:], b"", *[reply_with(302, Location=elsewhere + path)] * 5)
        configure(machine, settings)
        machine(*NCCL.split(), "--source", source, "--mirror", server.url.replace("//", f"//{login}"))
        assert logins(server) == {basic("me:right")}
        assert logins(storage) == {None}


def test_a_project_can_name_an_index_and_nothing_else(machine, server, certificate):
    publish(server)
    write(machine.home / ".netrc", "default login me password SECRET", 0o600)
    settings = f'index-url = "{server.url}/simple"\nno-index = true\nallow-insecure-host = ["*"]'
    write(machine.directory / "uv.toml", settings)
    machine("versions", "nccl", "--source", "pypi")
    assert logins(server) == {None}
    with Server(certificate) as mirror:
        assert "is not trusted" in machine.refuses(
            "versions", "nccl", "--source", "pypi", "--mirror", mirror.url
        )


def test_a_channel_with_a_password_is_not_asked_where_its_shards_are(machine, server):
    publish(server)
    machine("versions", "nccl", "--source", "conda-forge", "--mirror", server.url.replace("//", "//me:pw@"))
    assert [path for path, _ in server.requests if "shards" in path] == []


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to give files away")
def test_root_takes_no_index_from_another_users_files(machine, server):
    publish(server)
    venv_file = write(machine.directory / "venv/pip.conf", f"[global]\nindex-url = {server.url}/simple")
    for path in (venv_file, write(machine.directory / "uv.toml", f'index-url = "{server.url}/simple"')):
        os.chown(path, 1234, 1234)
    machine.refuses("versions", "nccl", "--source", "pypi", env={"VIRTUAL_ENV": str(venv_file.parent)})
    assert server.requests == []


def test_uvs_no_proxy_is_followed(machine, server, outside):
    publish(server)
    settings = f'index-url = "{server.url}/simple"\nhttp-proxy = "{outside.url}"\nno-proxy = ["127.0.0.1"]'
    write(machine.home / ".config/uv/uv.toml", settings)
    assert "2.27.7" in machine("versions", "nccl", "--source", "pypi", env={"no_proxy": ""}).out
    assert outside.requests == []


def test_devpi_takes_it_for_an_installer(machine, server):
    publish(server)
    machine("versions", "nccl", "--source", "pypi", env={"PIP_INDEX_URL": f"{server.url}/simple"})
    assert {headers["User-Agent"] for _, headers in server.requests} == {"gpusetup pip/compatible"}


def test_uvs_variables_and_the_keyring_give_a_password(machine, server):
    publish(server)
    script = '#!/bin/sh\necho a warning >&2\n[ "$*" = "get 127.0.0.1 m e" ] && echo "p@ss"\n'
    keyring = write(machine.directory / "bin/keyring", script, 0o755)
    machine.env |= {"UV_DEFAULT_INDEX": f"my-site={server.url}/simple", "UV_INDEX_MY_SITE_USERNAME": "m e"}
    for more in (
        {"UV_INDEX_MY_SITE_PASSWORD": "p@ss"},
        {"UV_KEYRING_PROVIDER": "subprocess", "PATH": f"{keyring.parent}:{machine.env['PATH']}"},
    ):
        server.requests.clear()
        machine("versions", "nccl", "--source", "pypi", env=more)
        assert logins(server) == {basic("m e:p@ss")}


@pytest.mark.parametrize("source", ["pypi", "conda-forge"])
def test_a_bucket_may_answer_403_for_what_it_lacks(machine, server, source):
    class Bucket(Handler):
        def answer(self, status, *arguments, **headers):
            super().answer(403 if status == 404 else status, *arguments, **headers)

    server.RequestHandlerClass = Bucket
    command = ["versions", "nccl", "--source", source, "--mirror", server.url]
    assert "password" in machine.refuses(*command)
    publish(server)
    assert "2.2" in machine(*command).out
    assert "2.2" in machine(*command, "--offline").out


@pytest.mark.parametrize(
    ("path", "source"), [(".config/uv/uv.toml", "pypi"), (".condarc", "conda-forge")], ids=["uv", "conda"]
)
def test_settings_that_cannot_be_read_are_named_and_not_quoted(machine, path, source):
    write(machine.home / path, "index: [http://me:SECRET@host\n")
    refusal = machine.refuses("versions", "nccl", "--source", source, code=2)
    assert f"{path} cannot be read" in refusal
    assert "SECRET" not in refusal
