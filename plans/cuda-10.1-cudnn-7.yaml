# What TensorFlow 2.1 was built against, from NVIDIA's own files.
components:
  cuda: {version: 10.1.243}
  cudnn: {version: 7.6.5.32, into: cuda}
