"""Make and read requests. A request is a plan of one component, kept in a receipt to record what was asked.

`list --json` prints requests. So URLs lose their passwords and queries, and a private value becomes a
reference to the environment. `files` and `steps` are left out, because any word in them may be private.
`needs` is left out, because it refers to other components. The key `x-omitted` lists what was left out, for
anyone who wants to apply the request again.
"""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import asdict

from gpusetup.common.secrets.references import conceal_secrets
from gpusetup.model.package import SOURCE_NAMES
from gpusetup.model.plan import (
    LATEST,
    TARGET_PLACEHOLDER,
    VERSION_PLACEHOLDER,
    Component,
    Download,
    DriverSettings,
    Plan,
)
from gpusetup.model.receipt import Receipt, Request, component_in_request
from gpusetup.products.sources.origins import redact_plan_url


def make_request(plan: Plan, component: Component, source: str, toolkit: str, cuda: str) -> Request:
    """Return the request for one component of a plan.

    The last three arguments are what the rest of the plan decided for the component: its source, the
    directory of the toolkit that it goes into, and the version of CUDA that it must be compatible with.
    """
    private_env = {name: f"${{secret:{name}}}" for name in component.private_env}
    is_compiler_a_path = "/" in component.host_compiler
    keys = {
        "kind": component.kind,
        "version": component.version,
        "source": source if source in SOURCE_NAMES else "",
        "target": component.target,
        "into": toolkit,
        "cuda": "" if toolkit else cuda,
        "parts": component.parts,
        "host_compiler": component.host_compiler if is_compiler_a_path else "",
        "downloads": [_describe_download(download, plan) for download in component.downloads],
        "links": component.links,
        "desktop": component.desktop,
        "env": component.env | private_env,
        "packages": component.packages,
    }
    driver_defaults = asdict(DriverSettings())
    driver_keys = {
        key: value for key, value in asdict(component.driver).items() if value != driver_defaults[key]
    }
    document = {
        "name": plan.name,
        "prefix": plan.prefix,
        "components": {component.name: _drop_empty_values(keys) | driver_keys},
    }
    request: Request = _convert_to_plan_syntax(document, plan.secrets)
    omitted_keys = [key for key in ("files", "steps", "needs") if getattr(component, key)]
    if omitted_keys:
        request["x-omitted"] = omitted_keys
    return request


def was_requested_as_latest(receipt: Receipt, plan: Plan) -> bool:
    """Return whether this plan made the install by asking for `latest`.

    Only such an install keeps the plan's `latest` at the installed version.
    """
    # `takes_over` is the name of an earlier plan, whose installs this plan has inherited.
    request = receipt.requests.get(plan.name) or receipt.requests.get(plan.takes_over)
    if not request:
        return False
    return component_in_request(request).get("version") == LATEST


def _describe_download(download: Download, plan: Plan) -> dict[str, Any]:
    keys = {
        "url": [redact_plan_url(url, plan.url_secrets) for url in download.urls],
        "path": download.path,
        "sha256": download.sha256,
        "strip": download.strip,
        "var": download.var,
    }
    return _drop_empty_values(keys)


def _drop_empty_values(mapping: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if value}


def _convert_to_plan_syntax(value: Any, secrets: Mapping[str, str]) -> Any:
    """Return a value with every text in it written as a plan would have to write it."""
    if isinstance(value, dict):
        return {
            _convert_to_plan_syntax(key, secrets): _convert_to_plan_syntax(item, secrets)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_convert_to_plan_syntax(item, secrets) for item in value]
    if not isinstance(value, str):
        return value
    text = conceal_secrets(value, secrets)  # Each secret becomes ${secret:NAME}.
    text = text.replace("${", "$${")  # A plan escapes a literal ${ in this way.
    text = text.replace("$${secret:", "${env:")  # The line above escaped the secrets' references too.
    return text.replace(TARGET_PLACEHOLDER, "${target}").replace(VERSION_PLACEHOLDER, "${version}")
