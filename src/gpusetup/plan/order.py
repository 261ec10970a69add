"""Which components come before which."""

from collections.abc import Iterable, Mapping

from gpusetup.kinds import KINDS
from gpusetup.model.plan import Component
from gpusetup.plan.document import Node, Problems


def requirements(component: Component) -> tuple[str, ...]:
    """The components that must be installed for this one to be."""
    inside = (component.into,) if component.into and "/" not in component.into else ()
    return tuple(dict.fromkeys(component.needs + inside))


def toolkit_followed(component: Component, components: Iterable[Component]) -> str:
    """The name of the toolkit that decides a library's build, if one in the plan does."""
    if component.into:
        return "" if "/" in component.into else component.into
    if component.cuda or not KINDS[component.kind].library:
        return ""
    toolkits = [other.name for other in components if other.kind == "cuda"]
    return toolkits[0] if len(toolkits) == 1 else ""


def in_dependency_order(
    components: Mapping[str, Component], nodes: Mapping[str, Node], problems: Problems
) -> tuple[Component, ...]:
    """The order in which they are written, as far as their needs allow."""
    waiting: dict[str, set[str]] = {}
    for name, component in components.items():
        host = components.get(component.into)
        if host and host.kind != "cuda":
            message = f"`{name}` goes into `{host.name}`, which is not a CUDA toolkit"
            problems.add(nodes[name].line, message, "Name a `cuda` component, or a toolkit's path.")
        before = {*requirements(component), toolkit_followed(component, components.values())}
        waiting[name] = before & components.keys()
    ordered: dict[str, Component] = {}
    while waiting:
        ready = next((name for name, before in waiting.items() if before <= ordered.keys()), None)
        if ready is None:
            message = f"components need one another in a circle, among: {', '.join(waiting)}"
            problems.add(nodes[next(iter(waiting))].line, message, "Remove one of their `needs`.")
            break
        ordered[ready] = components[ready]
        del waiting[ready]
    return tuple(ordered.values())
