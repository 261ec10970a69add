"""Read the network settings of pip, uv and conda, so that gpusetup works at a site wherever they do.

Each tool's module has a function `read_settings`, which returns the `ToolSettings` of `base.py`.
"""
