"""Make the environment variables with which extensions are compiled, for `exec --for` and `env --for`."""

from gpusetup.commands.build_env import pytorch
from gpusetup.commands.build_env.activation import activate_python_env
from gpusetup.commands.build_env.cuda_home import make_view
from gpusetup.commands.build_env.requirements import BuildRequirements
from gpusetup.commands.shared.environment import make_installs_environment
from gpusetup.common import versions
from gpusetup.common.reporter import Reporter, report_findings
from gpusetup.host import compilers, msvc
from gpusetup.installation.state.machine import Machine
from gpusetup.model.receipt import Receipt
from gpusetup.products.kinds import build_of
from gpusetup.products.kinds.cuda import CUDA
from gpusetup.products.kinds.kind import Environment
from gpusetup.system.path_rules import HAS_SYMLINKS


def make_build_environment(
    requirements: BuildRequirements,
    toolkit: Receipt,
    machine: Machine,
    reporter: Reporter,
    *,
    public_only: bool = False,
) -> Environment:
    """Return the toolkit's environment, with CUDA_HOME, the host compiler and the GPU architectures set.

    `public_only` leaves out the values that other users may not read.
    """
    toolkit_environment = make_installs_environment([toolkit], machine, reporter, public_only=public_only)
    values = dict(toolkit_environment.values)
    paths = dict(toolkit_environment.paths)
    python_env = requirements.python_env

    if python_env and HAS_SYMLINKS:
        cuda_major = versions.truncate(1, toolkit.version)
        view = make_view(toolkit.target, python_env, cuda_major, machine.home.state)
        view_environment = CUDA.make_environment(view, build_of(toolkit))
        values |= view_environment.values
        paths |= view_environment.paths
    # This variable would make the toolkit's libraries override those that come with the Python packages.
    paths.pop("LD_LIBRARY_PATH", None)

    compiler = compilers.choose_compiler(
        toolkit.version, machine.installs.runnable().values(), requirements.oldest_gcc
    )
    if compiler and not compiler.is_default and not toolkit.host_compiler:
        values |= compilers.make_compiler_variables(compiler.path)
    if not compilers.USES_GCC and not toolkit.host_compiler:
        report_findings(msvc.check_toolsets(toolkit.version, msvc.find_toolsets()), reporter)

    values |= pytorch.make_variables(toolkit.version, machine.hardware(), python_env)

    environment = Environment(values, paths)
    if python_env:
        return activate_python_env(environment, python_env, machine.home.state)
    return environment
