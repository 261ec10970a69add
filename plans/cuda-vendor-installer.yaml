# NVIDIA's own CUDA installer as a step, toolkit only, for those who must use it.
# The `cuda` kind is safer: this installer needs libxml2 and room in /tmp for the whole toolkit, and as
# root it also writes /usr/local/cuda, /etc/ld.so.conf.d and /var/log, which gpusetup does not undo.
components:
  cuda-12.3-vendor:
    kind: custom
    version: 12.3.2
    downloads:
      - url: https://developer.download.nvidia.com/compute/cuda/12.3.2/local_installers/cuda_12.3.2_545.23.08_linux.run
        sha256: 24b2afc9f770d8cf43d6fa7adc2ebfd47c4084db01bdda1ce3ce0a4d493ba65b
        var: runfile
    steps:
      - run: sh "$runfile" --silent --toolkit --installpath="$target/toolkit" --override --no-man-page
        creates: ${target}/toolkit
      - run: test -x "$target/toolkit/bin/nvcc"    # its exit status is no proof
    env:
      CUDA_HOME: ${target}/toolkit
      PATH: ${target}/toolkit/bin
      LD_LIBRARY_PATH: ${target}/toolkit/lib64
