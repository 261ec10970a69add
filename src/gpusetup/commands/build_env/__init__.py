"""`--for`: set up the environment in which CUDA extensions for a Python environment are built.

`requirements` decides which CUDA the build requires, using `project`, `locked_cuda` and `cuda_packages`.
`toolkit` finds an install of it. `variables` makes the environment, using `cuda_home` for CUDA_HOME,
`activation` for Python and pip, and `pytorch` for what PyTorch's builds read.
"""
