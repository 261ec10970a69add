"""Decide which of a plan's values other users may read.

A value that comes from outside the plan, through `${env:...}` or `--set`, is private whatever it is called.
So is every text that it is expanded into. Only a path, a version or a name under `public` is exempt.
A name that suggests a secret makes a value private too, but no name makes one public.
"""

import os
import re
from collections.abc import Container, Iterable, Mapping

from msgspec.structs import replace

from gpusetup.addresses import address_of, is_signed
from gpusetup.model.plan import TARGET, Plan, UrlSecrets
from gpusetup.paths import is_absolute, root_of, spelled
from gpusetup.plan.document import Node
from gpusetup.secrets import SHORTEST, secrets_among

# By its last word, so that HF_TOKEN is one, and TOKEN_LIMIT is not.
_CREDENTIAL_NAME = (
    r"(?i)((^|[_-])(pass|auth|pat|credentials?|(api|access|secret)[_-]?key)|passw(or)?d|token|secret)$"
)
# The keys whose values anyone can see on the disk.
_SHOWN_TO_ALL = ("prefix", "modulefiles", "target", "into", "version", "cuda")


class PrivateText(str):
    """Text that a private value was expanded into."""


def is_private(name: str, value: str, public: Container[str], *, from_outside: bool = False) -> bool:
    """Tell whether a variable's value is kept from other users."""
    if name in public:
        return False
    if isinstance(value, PrivateText):
        return True
    if not value or is_path(value):
        return False
    return from_outside or bool(secrets_among({name: value}))


def is_credential(name: str, value: str) -> bool:
    """Tell whether a private value is a token or a password, which is renewed and is best not stored."""
    return is_signed(value) or bool(re.search(_CREDENTIAL_NAME, name) and len(value) >= SHORTEST)


def is_path(value: str) -> bool:
    """Tell whether a value is a path, or a list of paths."""
    return "\n" not in value and all(_is_one_path(spelled(entry)) for entry in value.split(os.pathsep))


def _is_one_path(text: str) -> bool:
    if text in (".", "..", "~") or text.startswith(("./", "../", "~/", TARGET)):
        return True
    if not is_absolute(text):
        return False
    # A key in base64 may begin with a slash too, but not with the name of a directory.
    root = root_of(text)
    top = text.removeprefix(root).partition("/")[0]
    return root != "/" or bool(re.fullmatch(r"[a-z][a-z0-9_.-]*", top)) or os.path.isdir(root + top)


def public_names(top: Mapping[str, Node]) -> set[str]:
    """Return the names under `public`, and those of the variables that make up a version or a directory.

    They are read ahead of the plan's other keys, whose expansion depends on them.
    """
    names = set(_texts(top.get("public")))
    mappings = [top]
    components = top["components"].value if "components" in top else None
    if isinstance(components, dict):
        for node in components.values():
            mappings.append(node.value if isinstance(node.value, dict) else {"version": node})
    for mapping in mappings:
        for key in _SHOWN_TO_ALL:
            for text in _texts(mapping.get(key)):
                names.update(re.findall(r"(?<!\$)\$\{(?:env:)?([^}]+)\}", text))
    return names


def _texts(node: Node | None) -> list[str]:
    if node is None:
        return []
    items = node.value if isinstance(node.value, list) else [node]
    return [item.value for item in items if isinstance(item.value, str)]


def with_private_values(plan: Plan, from_environment: Mapping[str, str], public: Container[str]) -> Plan:
    """Return the plan with its tables of private values and of secrets filled in."""
    inputs = [*from_environment.items(), *plan.vars.items()]
    private: list[tuple[str, str]] = [
        (name, value) for name, value in inputs if isinstance(value, PrivateText)
    ]
    secrets = {value for name, value in private if is_credential(name, value)}
    guessed_secrets = secrets_among({**plan.vars, **from_environment})

    tables = [component.env for component in plan.components]
    tables += [step.env for component in plan.components for step in component.steps]
    for table in tables:
        for name, value in secrets_among(table).items():
            guessed_secrets[name] = value
            if is_private(name, value, public):
                private.append((name, value))
                if isinstance(value, PrivateText) and is_credential(name, value):
                    secrets.add(value)

    private_values = _by_distinct_names(private)
    plan = replace(
        plan,
        private_values=private_values,
        secrets={name: value for name, value in private_values.items() if value in secrets},
        guessed_secrets=guessed_secrets,
    )
    return replace(plan, url_secrets=_url_secrets(plan))


def _by_distinct_names(values: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return the values by name. Where one name has several, the later ones get a number."""
    named: dict[str, str] = {}
    for name, value in values:
        distinct, number = name, 1
        while named.setdefault(distinct, str(value)) != value:
            number += 1
            distinct = f"{name}_{number}"
    return named


def shown_as_references(plan: Plan) -> dict[str, str]:
    """Return the private values that are long enough to be replaced wherever they appear in a text."""
    return {name: value for name, value in plan.private_values.items() if len(value) >= SHORTEST}


def _url_secrets(plan: Plan) -> UrlSecrets:
    """Return what is left out of the addresses that are shown, and stored in lock files."""
    renewable, others = {}, {}
    for name, value in shown_as_references(plan).items():
        if "://" in value:  # a whole URL, of which the folders may hold a token
            others[name] = "/".join(address_of(value).split("/")[3:-1])
        elif name in plan.secrets:
            renewable[name] = value
        else:
            others[name] = value
    return UrlSecrets(renewable, {name: value for name, value in others.items() if len(value) >= SHORTEST})
