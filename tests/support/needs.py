import os

import pytest


def need(found, what):
    """Skip where an outside program is missing, except in CI, which must have them all."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
    return found
