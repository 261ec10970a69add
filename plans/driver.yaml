# NVIDIA's driver from its runfile, as root. Read `gpusetup apply --dry-run` first: it lists all that is
# in the way and the exact command. A driver cannot be rolled back, and gpusetup never reboots.
components:
  driver:
    version: 580
    # modules: open               # by default, what the GPU needs
    # opengl: false               # for a server, or a laptop whose screen another GPU drives
    # disable_nouveau: true       # then reboot, and apply again
    # profiling: all-users        # lets every user run ncu
    # signing: {key: /root/mok.key, cert: /root/mok.der}    # for Secure Boot
    # replace: true               # over a runfile driver that gpusetup did not install
