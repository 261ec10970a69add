# Three old toolkits for old frameworks, read out of NVIDIA's runfiles without their bundled drivers.
# As root they go in /usr/local; otherwise in ~/.local/opt.
components:
  cuda-9.0: {kind: cuda, version: 9.0}
  cuda-9.2: {kind: cuda, version: 9.2}
  cuda-10.0: {kind: cuda, version: 10.0}
