# TensorFlow 2.1 with Horovod, as in the cloud training images of its day.
# Needs micromamba, cmake, make and g++. With --source conda-forge the toolkit has no compiler, and
# Horovod is built for the CPU. Afterwards: gpusetup exec horovod-tensorflow -- horovodrun ...
for: tensorflow 2.1
vars:
  cpu_only: no        # --set cpu_only=yes builds Horovod without CUDA even where there is an nvcc

components:
  cuda: {version: 10.1.243}
  cudnn: {version: 7.6.5.32, into: cuda}
  horovod-tensorflow:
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

          # install TensorFlow
          python -m pip install --no-cache-dir tensorflow-gpu==2.1.0 'protobuf<3.21'

          # build Horovod 0.20.0
          cd "$TMPDIR"
          export HOROVOD_WITH_TENSORFLOW=1 HOROVOD_WITHOUT_PYTORCH=1
          export HOROVOD_WITH_GLOO=1 HOROVOD_WITHOUT_MPI=1 HOROVOD_WITHOUT_MXNET=1
          python -m pip download --no-cache-dir --no-deps --no-binary horovod horovod==0.20.0
          tar xf horovod-0.20.0.tar.gz
          cd horovod-0.20.0
          # Its copy of Gloo predates today's kernel headers and compilers.
          sed -i 's/^#if LINUX_VERSION_CODE >= KERNEL_VERSION(4,6,0)/#if 0/' third_party/gloo/gloo/common/linux.cc
          sed -i 's|^#include <ifaddrs.h>|#include <array>\n&|' third_party/gloo/gloo/transport/tcp/device.cc
          if [ "$cpu_only" = no ] && [ -x "$CUDA_HOME/bin/nvcc" ]; then
              export HOROVOD_GPU=CUDA HOROVOD_CUDA_HOME="$CUDA_HOME"
          fi
          python -m pip install --no-cache-dir --force-reinstall --no-deps .
          python -m pip install --no-cache-dir horovod==0.20.0    # now its dependencies
