"""Chromium and Firefox go through the web page. The tests are in web/test."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BROWSERS = ["chromium", "firefox"]
WEB = Path(__file__).parents[1] / "web"


def go_through_page(browser: str) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "REPRISE_BROWSER": browser}
    return subprocess.run(
        ["npm", "test"], cwd=WEB, env=environment, capture_output=True, text=True, check=False
    )


def test_every_screen_in_each_browser() -> None:
    # The tests spend much of their time waiting for the page to poll, so the browsers run together.
    with ThreadPoolExecutor() as pool:
        runs = dict(zip(BROWSERS, pool.map(go_through_page, BROWSERS), strict=True))
    for browser, run in runs.items():
        print(f"{browser}:\n{run.stdout}{run.stderr}")
    assert [browser for browser, run in runs.items() if run.returncode != 0] == []
