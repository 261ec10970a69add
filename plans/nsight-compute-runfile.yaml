# Nsight Compute from NVIDIA's runfile, on a volume that outlives its container.
#
#   gpusetup apply nsight-compute-runfile.yaml --set installer='SIGNED LINK FROM THE DOWNLOAD PAGE'
#   gpusetup apply nsight-compute-runfile.yaml --set installer="$PWD/nsight-compute-linux-2023.3.1.1-33474944.run"
#
# The runfile is read, not run. After a restart that keeps only ${root}, a plain `gpusetup apply` of this
# plan makes the link again and downloads nothing.
name: nsight-compute-runfile
vars:
  installer: nsight-compute-linux-2023.3.1.1-33474944.run   # an address, or a file (relative to this plan)
  root: /code
  link: /usr/local/NVIDIA-Nsight-Compute

components:
  nsight-compute:
    version: 2023.3.1
    target: ${root}/usr/local/nvidia-nsight-compute-2023.3
    downloads:
      - url: ${installer}
    links:
      ${link}: .
