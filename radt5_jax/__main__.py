"""The entry point of the `radt5` command."""

import os
import sys

_HUGE_PAGES_TUNABLE = "glibc.malloc.hugetlb"


def enable_huge_pages() -> None:
    """Re-executes the interpreter with huge pages enabled in glibc's malloc, unless `GLIBC_TUNABLES` configures them.

    XLA's CPU backend maps its temporary buffers again for each step, which is slower with small pages.
    glibc reads `GLIBC_TUNABLES` only at process start. Does nothing on platforms other than Linux.
    """
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    if sys.platform == "linux" and _HUGE_PAGES_TUNABLE not in tunables:
        os.environ["GLIBC_TUNABLES"] = f"{tunables}:{_HUGE_PAGES_TUNABLE}=1".lstrip(":")
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def main() -> None:
    """Runs the `radt5` command."""
    enable_huge_pages()
    from radt5_jax import cli  # Imported after the re-execution, so that its import time is paid once.

    cli.main()


if __name__ == "__main__":
    main()
