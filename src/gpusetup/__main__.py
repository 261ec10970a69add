"""Where the command starts."""

import gc


def main() -> None:
    # What is imported stays to the end. Sweeping it would take a tenth of a second apply's time.
    gc.disable()
    from gpusetup import cli  # noqa: PLC0415

    gc.freeze()
    gc.enable()
    cli.main()


if __name__ == "__main__":
    main()
