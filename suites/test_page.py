"""Chromium and Firefox go through the web page. The tests are in web/test."""

import os
import subprocess
from pathlib import Path

import pytest


@pytest.mark.parametrize("browser", ["chromium", "firefox"])
def test_every_screen(browser: str) -> None:
    environment = {**os.environ, "REPRISE_BROWSER": browser}
    web = Path(__file__).parents[1] / "web"
    subprocess.run(["npm", "test"], cwd=web, env=environment, check=True)
