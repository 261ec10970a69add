"""The source `runfile`: NVIDIA's download site, limited to its runfiles."""

from gpusetup.products.sources.nvidia.source import Nvidia

SOURCE = Nvidia("runfile", only_form="runfile")
