import os

import pytest


def pytest_configure(config: pytest.Config) -> None:
    """One cell may train for longer than nbmake allows, and for hours in the larger profiles."""
    hours = 0.25 if os.environ.get("EVERLEARN_PROFILE", "quick") == "quick" else 24
    config.option.nbmake_timeout = max(config.option.nbmake_timeout, round(hours * 3600))
