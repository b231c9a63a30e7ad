"""The example goes from a recording to a proven fix, and checks each of its steps itself."""

import subprocess
import sys
from pathlib import Path

STORY = Path(__file__).resolve().parents[1] / "examples/incident/story.py"


def test_the_story_runs_to_its_end():
    done = subprocess.run([sys.executable, STORY], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "double-charge.case: passed" in done.stdout
