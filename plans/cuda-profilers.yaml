# A toolkit with both of its profilers, from NVIDIA's archives.
components:
  cuda: {version: 12.3.2}
  nsight-compute: {version: 2023.3.1}
  nsight-systems: {version: 2023.3.3, parts: [cli]}
