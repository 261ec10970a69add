"""Decide which certificate authorities to trust: the system's, and those that the user's settings name."""

import os
import ssl
from contextlib import suppress
from functools import cache

import urllib3
from requests.utils import DEFAULT_CA_BUNDLE_PATH

from gpusetup.archives.download.settings import conda, pip
from gpusetup.archives.download.settings.fallbacks import read_or_default
from gpusetup.common.errors import CertificateError
from gpusetup.system.files import glob_in, real_path

CERTIFICATE_FIX = (
    "If the server or a proxy has your site's own certificate, add its authority to the system's store, "
    "or set SSL_CERT_FILE to its file."
)
# Where Debian, Red Hat, SUSE and Alpine keep the system's store. A Python from conda or uv may not know.
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def list_ca_files() -> tuple[str, ...]:
    """Return every file of trusted certificates. As in pip, certifi's are among them."""
    paths = [*_SYSTEM_BUNDLES, DEFAULT_CA_BUNDLE_PATH]
    paths += [os.environ.get(variable, "") for variable in _VARIABLES]
    paths += [read_or_default(tool.read_settings).ca_path for tool in (pip, conda)]
    files = []
    for path in filter(None, paths):
        files += glob_in(path, "*") if os.path.isdir(path) else [path]
    return tuple(dict.fromkeys(real_path(file) for file in files if os.path.isfile(file)))


@cache
def make_ssl_context(
    ca_files: tuple[str, ...], client_certificate: tuple[str, str], *, verify: bool
) -> ssl.SSLContext:
    """Return the context for https. `client_certificate` has the paths of a certificate and its key."""
    # create_default_context would refuse the authorities of many companies, which pip accepts.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if verify:
        context.load_default_certs()  # This reads SSL_CERT_DIR too, and the system's store on Windows.
        loaded_file = real_path(ssl.get_default_verify_paths().cafile or "")
        for file in set(ca_files) - {loaded_file}:
            with suppress(OSError):  # A file that holds no certificate only adds none.
                context.load_verify_locations(file)
    else:
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)  # The user has asked for this.
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    certificate, key = client_certificate
    if certificate:
        try:
            context.load_cert_chain(certificate, key or None, password="")
        except OSError:
            message = f"cannot use the client certificate {certificate}"
            raise CertificateError(message, "Give a PEM file, with a key that has no password.") from None
    return context
