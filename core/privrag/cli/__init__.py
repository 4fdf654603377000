"""The `privrag` command. Heavy imports wait for the command that needs them."""

import logging
import sys
import warnings

from privrag.extras import requires_extra


def main() -> int:
    try:
        with requires_extra("cli"):
            from privrag.cli.commands import run
    except ImportError as error:
        sys.exit(f"error: {error}")
    # The converters quote the documents that they complain about.
    logging.disable()
    warnings.simplefilter("ignore")
    return run(sys.argv[1:])
