"""Make a goal's Build: the version, parts and platform by which its kind lays out the files.

A goal is a component to install, with its package chosen. Its kind is the product, such as cuda or cudnn.
For a library that is installed into a toolkit, the Build also has that toolkit's directories.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from gpusetup.installation.staging.layout import resolve_links
from gpusetup.model.goal import ToInstall
from gpusetup.model.tree import Tree
from gpusetup.products.kinds.kind import Build
from gpusetup.products.kinds.library import find_toolkit_dirs


def make_build(goal: ToInstall, include_and_lib: tuple[str, str] | None = None) -> Build:
    """Return the goal's Build. `include_and_lib` are its toolkit's directories, if it goes into one."""
    package = goal.package
    build = Build(
        package.version,
        package.parts,
        package.platform,
        is_in_toolkit=bool(goal.component.into),
        cuda=goal.cuda or package.cuda,
        from_index=any(archive.index for archive in package.archives),
        from_wheels=any(
            archive.name.endswith(".whl") and archive.index in ("", package.source)
            for archive in package.archives
        ),
    )
    if not include_and_lib:
        return build
    include_dir, lib_dir = include_and_lib
    return replace(build, include_dir=include_dir, lib_dir=lib_dir)


def make_build_in_toolkit(goal: ToInstall, other_goals: Iterable[ToInstall]) -> Build:
    """Return the goal's Build with the directories of its toolkit, which another goal may be installing."""
    toolkit_tree = find_toolkit_tree(goal, other_goals)
    return make_build(goal, find_include_and_lib(goal, toolkit_tree))


def find_include_and_lib(goal: ToInstall, toolkit_tree: Tree | None) -> tuple[str, str] | None:
    """Return the include and lib directories of the toolkit that a library is installed into, if any.

    Pass `toolkit_tree` if the same command is about to install that toolkit. Otherwise the disk is read.
    """
    if not goal.component.into:
        return None
    if toolkit_tree is None:
        return find_toolkit_dirs(goal.component.target)
    include_dir = resolve_links("include", toolkit_tree) or "include"
    lib_dir = resolve_links("lib64", toolkit_tree) or "lib64"
    return include_dir, lib_dir


def find_toolkit_tree(goal: ToInstall, other_goals: Iterable[ToInstall]) -> Tree | None:
    """Return the tree of the toolkit that a library is installed into, if another goal has staged it."""
    for other_goal in other_goals:
        if other_goal.id == goal.toolkit_id:
            return other_goal.prepared.tree
    return None
