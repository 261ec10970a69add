# CUDA with cuDNN inside it, in your home folder. Needs no root and no login, and leaves the driver alone.
# Afterwards: gpusetup exec cuda -- nvcc kernel.cu -lcudnn
prefix: ~/.local/opt
source: conda-forge   # on Windows, this means `auto`

components:
  cuda:
    version: 12.9
    # parts: [compiler, cupti, cublas, nvrtc]   # a smaller download; cuDNN needs the last two
  cudnn:
    version: 9.10
    into: cuda
