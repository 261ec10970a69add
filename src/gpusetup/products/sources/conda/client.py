"""Give rattler an HTTP client that reaches a channel as gpusetup's own requests do."""

from urllib.parse import urlsplit

from rattler import Client
from rattler.config import Config
from requests.utils import select_proxy

from gpusetup.archives.download.certificates import list_ca_files
from gpusetup.archives.download.session import choose_proxies
from gpusetup.archives.download.transfer import read_timeout
from gpusetup.common.urls import Url
from gpusetup.system import workfiles
from gpusetup.system.files import read_bytes_or_empty
from gpusetup.system.process import set_variables
from gpusetup.system.programs import scratch_dir

_MAX_BUNDLE_BYTES = 16 << 20


def make_client(url: Url, authorization: str) -> Client:
    """Return a client with the URL's proxy and certificates. rattler cannot show a client certificate."""
    address = url.without_credentials()
    scheme = urlsplit(address).scheme
    # The password goes in a header, since rattler writes URLs into its cache.
    headers = {"Authorization": authorization} if authorization else None
    # rattler's timeout is for a whole request, in whole seconds. `read_timeout` is for one pause in the data.
    timeout = round(read_timeout() * 10) or 1
    variables = {}
    if proxy := select_proxy(address, choose_proxies(address, url.options)):
        variables = {f"{scheme}_proxy": proxy, f"{scheme.upper()}_PROXY": proxy}
    if scheme == "https" and url.options.trusts(address):
        config = Config.from_toml("tls-no-verify = true")
        with set_variables(variables):
            return Client.from_config(config, max_retries=0, headers=headers, timeout=timeout)
    # rattler reads the certificates once, from one file.
    with scratch_dir() as directory, set_variables(variables | {"SSL_CERT_FILE": f"{directory}/ca.pem"}):
        certificates = [read_bytes_or_empty(file, _MAX_BUNDLE_BYTES) + b"\n" for file in list_ca_files()]
        workfiles.write_file(f"{directory}/ca.pem", certificates, 0o600)
        return Client(headers=headers, timeout=timeout)
