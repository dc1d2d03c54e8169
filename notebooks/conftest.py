import os

import pytest


def pytest_configure(config: pytest.Config) -> None:
    """Outside the quick profile, one cell may train for far longer than nbmake allows."""
    if os.environ.get("EVERLEARN_PROFILE", "quick") != "quick":
        config.option.nbmake_timeout = max(config.option.nbmake_timeout, 24 * 3600)
