# Two compilers that share one link. The later holds it; `gpusetup use cuda@12.9` switches.
prefix: ~/.local/opt
source: conda-forge

components:
  cuda-12: &toolkit
    kind: cuda
    version: 12.9
    parts: [compiler]
    links:
      ~/.local/cuda: .
  cuda-13:
    <<: *toolkit
    version: 13.0
