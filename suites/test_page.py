"""Chromium goes through the web page. The tests are in web/test."""

import subprocess
from pathlib import Path


def test_every_screen():
    subprocess.run(["npm", "test"], cwd=Path(__file__).parents[1] / "web", check=True)
