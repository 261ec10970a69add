namespace: gpusetup
name: fleet
version: 0.2.0
description: Apply gpusetup plans on many machines
readme: README.md
authors: [The gpusetup authors]
license: [MIT]
tags: [linux, infrastructure]
