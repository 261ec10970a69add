# CUDA 11.1 with the cuDNN that was built for it, from NVIDIA's own files.
components:
  cuda: {version: 11.1.1}
  cudnn: {version: 8.0.5.39, into: cuda}
