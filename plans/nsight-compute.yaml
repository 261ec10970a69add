# Nsight Compute, NVIDIA's kernel profiler, in your home folder. Needs no root and no login.
prefix: ~/.local/opt
source: conda-forge

components:
  nsight-compute:
    version: 2025.3.1
    # parts: [cli]          # without the GUI: 122 MB on disk instead of 1.3 GB
    links:
      ~/.local/bin/ncu: ncu
