# PyTorch 1.8 with Horovod, as in the cloud training images of its day.
# Needs micromamba, cmake, make and g++. With --source conda-forge the toolkit has no compiler, and
# Horovod is built for the CPU. Afterwards: gpusetup exec horovod-pytorch -- horovodrun ...
for: pytorch 1.8
vars:
  cpu_only: no        # --set cpu_only=yes builds Horovod without CUDA even where there is an nvcc

components:
  cuda: {version: 11.1.1}
  cudnn: {version: 8.0.5.39, into: cuda}
  horovod-pytorch:
    kind: custom
    needs: [cuda, cudnn]
    env:
      PATH: ${target}/env/bin
    steps:
      # One step, so that all of the environment is proven to be its work, and needs no backup at uninstall.
      - requires: [micromamba, cmake, make, g++]
        creates: ${target}/env
        run: |
          # make a Python 3.7 environment and fill it
          set -eu
          export XDG_CONFIG_HOME="$HOME/.config" HOME="$TMPDIR"    # your settings are read; nothing is left in your home
          micromamba create -qy --always-copy -r "$TMPDIR/root" -p "$target/env" -c conda-forge python=3.7 pip

          # install PyTorch
          python -m pip install --no-cache-dir torch==1.8.0 torchvision==0.9.0

          # build Horovod 0.22.1
          cd "$TMPDIR"
          export HOROVOD_WITH_PYTORCH=1 HOROVOD_WITHOUT_TENSORFLOW=1 MAKEFLAGS="-j$(nproc)"
          export HOROVOD_WITH_GLOO=1 HOROVOD_WITHOUT_MPI=1 HOROVOD_WITHOUT_MXNET=1
          python -m pip download --no-cache-dir --no-deps --no-binary horovod horovod==0.22.1
          tar xf horovod-0.22.1.tar.gz
          cd horovod-0.22.1
          # Its copy of Gloo predates today's kernel headers and compilers.
          sed -i 's/^#if LINUX_VERSION_CODE >= KERNEL_VERSION(4,6,0)/#if 0/' third_party/gloo/gloo/common/linux.cc
          sed -i 's|^#include <ifaddrs.h>|#include <array>\n&|' third_party/gloo/gloo/transport/tcp/device.cc
          if [ "$cpu_only" = no ] && [ -x "$CUDA_HOME/bin/nvcc" ]; then
              export HOROVOD_GPU=CUDA HOROVOD_CUDA_HOME="$CUDA_HOME"
          else    # or it would follow PyTorch into a CUDA build
              sed -i 's/^string(TOUPPER "${Pytorch_CUDA}" Pytorch_CUDA)/set(Pytorch_CUDA FALSE)/' cmake/Modules/FindPytorch.cmake
          fi
          python -m pip install --no-cache-dir --force-reinstall --no-deps .
          python -m pip install --no-cache-dir horovod==0.22.1    # now its dependencies
