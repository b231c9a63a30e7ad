"""The SQL shell on a terminal."""

import os
import pty
import select
import time
from pathlib import Path

import pytest

from conftest import Store
from servers import reprise_server

ENDLESS = "SELECT count(*) FROM range(100000) a JOIN range(1000000000) b ON a.value + b.value < 0;"
OTHERS = (
    "SELECT 'others: ' || count(*) FROM system.queries WHERE query NOT LIKE '%system.queries%';"
)
PATIENCE_SECONDS = 30


class Shell:
    def __init__(self, store: str, home: Path) -> None:
        self.process, self.terminal = pty.fork()
        if self.process == 0:
            program = os.environ["REPRISE"]
            os.execve(program, [program, "sql", "--store", store], {"HOME": str(home)})

    def type(self, text: str) -> None:
        os.write(self.terminal, text.encode())

    def read_through(self, *texts: str) -> str:
        """Reads until the texts have appeared in this order."""
        seen = ""
        start = 0
        for text in texts:
            while text not in seen[start:]:
                assert select.select([self.terminal], [], [], PATIENCE_SECONDS)[0], seen
                seen += os.read(self.terminal, 4096).decode(errors="replace")
            start = seen.index(text, start) + len(text)
        return seen


def cancel_a_query_and_go_on(store: str, home: Path) -> None:
    shell = Shell(store, home)
    try:
        shell.read_through("reprise> ")
        for _ in range(2):
            shell.type(ENDLESS + "\n")
            shell.read_through("< 0;", "\n")
            time.sleep(1)
            shell.type("\x03")
            shell.read_through("the query was cancelled", "reprise> ")
        deadline = time.monotonic() + PATIENCE_SECONDS
        answer = ""
        while "others: 0" not in answer:
            assert time.monotonic() < deadline, answer
            shell.type(OTHERS + "\n")
            answer = shell.read_through("| others: ", "reprise> ")
    finally:
        os.close(shell.terminal)
        os.waitpid(shell.process, 0)


@pytest.mark.parametrize("is_served", [False, True])
def test_ctrl_c_ends_the_query_and_not_the_shell(is_served: bool, tmp_path: Path) -> None:
    store = Store(tmp_path / "store")
    store.run("sql", "CREATE TAG start")
    if is_served:
        with reprise_server(store.folder) as served:
            cancel_a_query_and_go_on(served.url, tmp_path)
    else:
        cancel_a_query_and_go_on(str(store.folder), tmp_path)
