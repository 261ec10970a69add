# Libraries in folders of their own, for a toolkit that is already there.
# `cuda` picks their builds. Afterwards: eval "$(gpusetup env inference-libraries.yaml)"
vars:
  cuda: 12.9

components:
  cudnn: {version: 9.10, cuda: "${cuda}"}
  nccl: {version: 2.28, cuda: "${cuda}"}
  tensorrt: {version: 10.13, cuda: "${cuda}"}
