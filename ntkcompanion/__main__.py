"""Entry point of `python -m ntkcompanion`, which is equivalent to the `ntkcompanion` command."""

import sys

from ._cli.main import main

if __name__ == "__main__":
    sys.exit(main())
