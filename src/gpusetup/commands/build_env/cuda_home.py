"""Make the CUDA_HOME for a build: a *view*, which merges a toolkit and NVIDIA's wheels as a tree of symlinks.

Build scripts look for everything under CUDA_HOME, and by names that the wheels do not have, such as
libnccl.so. nvcc takes the directory that it is called from for its toolkit, so it uses the view too.
A built extension loads its libraries from the view at run time. That is why views are kept in the
state directory, and not in the cache.
"""

import os
import re
from contextlib import suppress

from gpusetup.common.digests import hash_text
from gpusetup.common.errors import convert_os_errors
from gpusetup.common.paths import is_inside, join_path, parents, relative_path
from gpusetup.host.python_env import PythonEnv, find_nvidia_dirs
from gpusetup.model.tree import RECEIPT_DIR
from gpusetup.products.kinds.library import find_toolkit_dirs
from gpusetup.system import disk, workfiles
from gpusetup.system.files import is_link, is_real_dir, real_path, walk_paths

_VIEWS_DIR = "views"
_Links = dict[str, str]  # The destination of each symlink, by its path relative to the view.


def make_view(toolkit_dir: str, python_env: PythonEnv, cuda_major: str, state_dir: str) -> str:
    """Create any links that are missing from a view, and return its directory.

    The directory is named by a digest of its links, so a different set of wheels gets a different view.
    """
    links = _list_links(toolkit_dir, python_env, cuda_major)
    digest = hash_text(ascii(sorted(links.items())))[:16]
    view = f"{state_dir}/{_VIEWS_DIR}/{digest}"
    with convert_os_errors(view):
        for path_in_view, destination in links.items():
            path = f"{view}/{path_in_view}"
            if not os.path.lexists(path):
                disk.make_dirs(os.path.dirname(path))
                with suppress(FileExistsError):  # Another run has just made the same link.
                    workfiles.make_link(path, destination)
    return view


def remove_views(toolkit_dir: str, state_dir: str) -> None:
    """Remove the views of a toolkit that has been uninstalled.

    A view is kept while any of its links still works, because a built extension may load a wheel through it.
    """
    for name in _list_dir(f"{state_dir}/{_VIEWS_DIR}"):
        view = f"{state_dir}/{_VIEWS_DIR}/{name}"
        with convert_os_errors(view):
            paths = list(walk_paths(view))
            links = [path for path in paths if is_link(path)]
            destinations = [os.readlink(link) for link in links]
            outside_paths = [destination for destination in destinations if os.path.isabs(destination)]
            if not any(is_inside(path, toolkit_dir) for path in outside_paths):
                continue
            if any(os.path.exists(path) for path in outside_paths):
                continue
            # gpusetup made only links and directories here, so a regular file is the user's and stays.
            for link in links:
                disk.remove(link)
            for path in reversed(paths):  # A directory comes after its contents.
                if is_real_dir(path):
                    disk.remove_if_empty(path)


def _list_links(toolkit_dir: str, python_env: PythonEnv, cuda_major: str) -> _Links:
    include_dir, lib_dir = find_toolkit_dirs(toolkit_dir)
    merged_dirs = {"", "bin", include_dir, lib_dir, *parents(include_dir), *parents(lib_dir)}
    toolkit_links = _list_toolkit_links(toolkit_dir, merged_dirs)

    # The toolkit's headers override those of the wheels, because they must match the compiler.
    links = _list_wheel_links(python_env, cuda_major, "include", include_dir) | toolkit_links

    # The wheels' shared libraries override those of the toolkit, because the framework loads them.
    libraries = {}
    for path, destination in _list_wheel_links(python_env, cuda_major, "lib", lib_dir).items():
        if ".so" in path or path not in links:
            libraries[path] = destination
    # The linker looks for libfoo.so. It points to the shortest versioned name, which is handled last.
    for path in sorted(libraries, key=len, reverse=True):
        if match := re.fullmatch(r"(?P<unversioned>.*\.so)\.[0-9.]+", path):
            libraries[match["unversioned"]] = os.path.basename(path)
    return links | libraries


def _list_toolkit_links(toolkit_dir: str, merged_dirs: set[str]) -> _Links:
    """Return a link for each of the toolkit's entries in `merged_dirs`.

    Those are the directories that the view has of its own, so that the wheels' files can be added to them.
    """
    links = {}
    for directory in merged_dirs:
        for name in _list_dir(f"{toolkit_dir}/{directory}"):
            path = join_path(directory, name)
            if path in merged_dirs or path == RECEIPT_DIR:
                continue
            resolved = relative_path(real_path(f"{toolkit_dir}/{path}"), toolkit_dir)
            if resolved in merged_dirs:
                # A link such as lib64 must point to the view's directory, which also has the wheels' files.
                links[path] = relative_path(f"/{resolved}", f"/{os.path.dirname(path)}")
            else:
                links[path] = f"{toolkit_dir}/{path}"
    return links


def _list_wheel_links(python_env: PythonEnv, cuda_major: str, wheel_subdir: str, view_subdir: str) -> _Links:
    """Return a link in `view_subdir` for each entry in the wheels' "include" or "lib" directories."""
    # Some wheels keep their files in a directory for each major version, such as nvidia/cu13/lib.
    for_other_cuda = rf"/cu(?!{cuda_major}/)[0-9]+/{wheel_subdir}$"
    links = {}
    for directory in find_nvidia_dirs(python_env, wheel_subdir):
        if re.search(for_other_cuda, directory):
            continue
        for name in _list_dir(directory):
            links[f"{view_subdir}/{name}"] = f"{directory}/{name}"
    return links


def _list_dir(directory: str) -> list[str]:
    """Return the names in a directory, without Python's package files. A missing directory has none."""
    if not os.path.isdir(directory):
        return []
    return [name for name in os.listdir(directory) if name not in ("__init__.py", "__pycache__")]
