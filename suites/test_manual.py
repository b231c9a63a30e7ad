"""The examples in the READMEs and in docs/, run as a reader would: a page at a time, in order.

An example is a command in an `sh` block, or a statement in an `sql` block. It must exit with 0,
or as its comment `exits N` says. A `text` block right after its block is the output of the last
one, where `…` stands for anything within a line.
"""

import os
import pty
import re
import shlex
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from waiting import eventually

ROOT = Path(__file__).resolve().parents[1]
PAGES = [
    str(path.relative_to(ROOT))
    for pattern in ["README*.md", "docs/**/*.md"]
    for path in sorted(ROOT.glob(pattern))
]
# These pages make their own stores. Each other one starts from the sample store.
SELF_CONTAINED = re.compile(r"README|tutorial|guides/")

# What is not run: a pattern for "PAGE: EXAMPLE", and why. Every other example is.
EXCLUDED = {
    r": (\w+=\S+ )*(cargo (test|install)|npm|pip install|sudo apt|tar|suites/run) ": "builds or installs",
    r"(kafka|pulsar)://": "needs a broker",
    r"kafka.md: (reprise ingest orders|CALL \w+_dead_letters)": "needs a broker",
    r"databases.md: (reprise (ingest|serve)|(CREATE|DROP) SOURCE)": "needs a database",
    r"mirror.md: .*@db\.example": "stands for the reader's own database",
    r"connectors.md: (CREATE|DROP) SINK": "needs a PostgreSQL server",
    r"s3://|external-tables.md: ": "needs S3",
    r"scale-out.md: (export|reprise (worker|sql)) ": "needs several machines",
    r"other-engines.md: SELECT": "is for another engine",
    r"incident.md: reprise ": "is a step of one of the guide's scripts",
    r"incident.md: examples/incident": "is run by the suite incident",
}

# These get a terminal of their own, and SIGTERM at the end of the page.
KEEPS_RUNNING = re.compile(r"reprise (serve|record|tail)|--paused|curl -N|service\.py|^postgres ")
SERVER = re.compile(r"serve|record|service|^postgres ")
LISTENING = re.compile(r"https?://|ready to accept connections")
LOOPBACK = {"localhost", "127.0.0.1"}
DEFAULT_PORT = 7420
# For commands that print nothing when they have taken effect.
SETTLING_SECONDS = 2


@dataclass
class Example:
    page: str
    language: str
    text: str
    output: str | None = None

    def __str__(self):
        return f"{self.page}: {self.text}"

    @property
    def exclusion(self):
        return next((why for rule, why in EXCLUDED.items() if re.search(rule, str(self))), None)

    @property
    def command(self):
        if self.language == "sql":
            return shlex.join(["reprise", "sql", self.text])
        # A shell joins the lines after a backslash, which shlex does not.
        return re.sub(r"^cargo run --", "reprise", self.text).replace("\\\n", "")

    @property
    def status(self):
        return int(said[1]) if (said := re.search(r"#.*\bexits (\d)", self.text)) else 0


def commands(block):
    """A command goes on after a backslash, and inside quotes."""
    command = ""
    for line in block.splitlines(keepends=True):
        command += line
        try:
            shlex.split(command, comments=True)
        except ValueError:
            continue
        if not line.endswith("\\\n"):
            yield command.strip()
            command = ""
    assert not command, command


def statements(block):
    *whole, rest = re.sub(r"--.*", "", block).split(";")
    return [statement.strip() for statement in [*whole, rest]]


def examples(page):
    found = []
    blocks = r"(?ms)^```(\w*)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?"
    for language, block, output in re.findall(blocks, (ROOT / page).read_text()):
        split = {"sh": commands, "sql": statements}.get(language)
        assert split or language in {"text", "json", "python", "rust", "toml", "yaml"}, (
            page,
            language,
        )
        if split:
            found += [Example(page, language, text) for text in split(block) if text]
            found[-1].output = output or None
    return found


EXAMPLES = [example for page in PAGES for example in examples(page)]
RUN = [example for example in EXAMPLES if not example.exclusion]


def run_without_root(program, folder):
    """PostgreSQL does not run as root, so this script gives one of its programs another user."""
    script = folder / program
    script.write_text(f'#!/bin/sh\nexec unshare --map-user=65534 {shutil.which(program)} "$@"\n')
    script.chmod(0o755)


class Reader:
    """Someone in a fresh checkout, with `reprise` installed, who answers questions with yes."""

    def __init__(self, home):
        self.folder = home / "checkout"
        self.folder.mkdir()
        for name in ["clients", "crates", "examples"]:
            (self.folder / name).symlink_to(ROOT / name)
        (home / "bin").mkdir()
        (home / "bin/reprise").symlink_to(Path(os.environ["REPRISE"]).resolve())
        if os.geteuid() == 0:
            for program in ["initdb", "postgres"]:
                run_without_root(program, home / "bin")
        (home / ".curlrc").write_text("fail-with-body\nsilent\nshow-error\n")
        self.environment = {
            "HOME": str(home),
            "PATH": f"{home}/bin:{os.environ['PATH']}",
        }

    @contextmanager
    def started(self, command):
        """Gives the process and the file with what it prints, and leaves none of it running."""
        keyboard, terminal = pty.openpty()
        os.write(keyboard, b"y\n")
        log = self.folder.with_name(f"{time.monotonic_ns()}.log")
        with log.open("w") as output:
            process = subprocess.Popen(
                ["bash", "-e", "-o", "pipefail", "-c", command],
                cwd=self.folder,
                env=self.environment,
                stdin=terminal,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            yield process, log
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            os.close(keyboard)
            os.close(terminal)

    def run(self, command):
        with self.started(command) as (process, log):
            return process.wait(timeout=120), log.read_text()

    @contextmanager
    def keeping(self, example):
        with self.started(f"exec {example.command}") as (process, log):
            if SERVER.search(example.text):
                eventually(lambda: LISTENING.search(log.read_text()) or process.poll(), bool)
            else:
                time.sleep(SETTLING_SECONDS)
            assert process.poll() is None, f"{example}\n{log.read_text()}"
            yield
            if process.poll() is None:
                process.terminate()
            status = process.wait(timeout=30)
            assert status in (example.status, -signal.SIGTERM), f"{example}\n{log.read_text()}"

    def check(self, example):
        status, printed = self.run(example.command)
        assert status == example.status, f"{example}\n{printed}"
        if example.output:
            shown = re.escape(example.output).replace("…", ".*")
            assert re.fullmatch(shown, printed), f"{example}\n{printed}"

    def follow(self, examples):
        with ExitStack() as terminals:
            for example in examples:
                if example.text.startswith("export "):
                    self.environment.update(re.findall(r"(\w+)=(\S+)", example.text))
                elif KEEPS_RUNNING.search(example.text):
                    terminals.enter_context(self.keeping(example))
                else:
                    self.check(example)


@pytest.fixture
def reader(tmp_path):
    return Reader(tmp_path)


@pytest.fixture(scope="session")
def sample_store(tmp_path_factory):
    reader = Reader(tmp_path_factory.mktemp("sample"))
    status, printed = reader.run("examples/shop/load")
    assert status == 0, printed
    return reader.folder / "reprise-shop"


def require_own_servers(examples):
    """An example may reach only what its page starts, so its ports must be free."""
    text = "\n".join(example.text for example in examples)
    assert set(re.findall(r"(?<!file)://(?:\w+@)?([^/:\s'\"]+)", text)) <= LOOPBACK
    ports = re.findall(r"(?:(?:localhost|127\.0\.0\.1):|(?:--listen|--postgres) )(\d+)", text)
    for port in {*map(int, ports), *([DEFAULT_PORT] if "serve" in text else [])}:
        socket.create_server(("127.0.0.1", port)).close()


@pytest.mark.parametrize("page", sorted({example.page for example in RUN}))
def test_the_examples_of_a_page_work(page, reader, sample_store):
    if not SELF_CONTAINED.search(page):
        shutil.copytree(sample_store, reader.folder / sample_store.name)
        reader.environment["REPRISE_STORE"] = sample_store.name
    examples = [example for example in RUN if example.page == page]
    require_own_servers(examples)
    reader.follow(examples)


def require_known_flags(reader, words):
    """Flags and their values are read from the left, and `--help` ends that before any work."""
    status, printed = reader.run(shlex.join([*words, "--help"]))
    assert status == 0, f"{shlex.join(words)}\n{printed}"


def require_readable_sql(reader, statement):
    """Nothing of a script runs unless all of it can be read, and its last statement cannot."""
    _, printed = reader.run(shlex.join(["reprise", "sql", f"{statement}; DROP TAG a unreadable"]))
    assert "found 'unreadable'" in printed, f"{statement}\n{printed}"


@pytest.mark.parametrize(
    "example", [example for example in EXAMPLES if example.exclusion], ids=lambda it: str(it)[:70]
)
def test_an_excluded_example_is_only_parsed(example, reader, sample_store):
    words = shlex.split(re.sub(r"\$[A-Z]+", "http://127.0.0.1", example.command), comments=True)
    if words[0] == "reprise":
        require_known_flags(reader, words)
    if example.text.startswith("SELECT"):
        # A query is parsed only when it is planned, just before its tables are looked up.
        _, printed = reader.run(f"{example.command} --store {shlex.quote(str(sample_store))}")
        assert "no table" in printed, printed
    elif words[:2] == ["reprise", "sql"]:
        require_readable_sql(reader, words[-1])
    pytest.skip(example.exclusion)


def test_commands_inside_sentences_have_known_flags(reader):
    text = "".join((ROOT / page).read_text() for page in PAGES)
    for command in sorted(set(re.findall(r"`(reprise [^`\n]+)`", text))):
        if command != "reprise store format 1":
            require_known_flags(reader, shlex.split(command))


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text())


def anchors(page):
    """Gives the anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Gives the file and the anchor of each relative link."""
    for target in re.findall(r"\]\(([^):]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        file = page.parent / path if path else page
        yield file.resolve(), anchor


def broken_links(page):
    return [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_the_links_of_a_page_lead_somewhere(page):
    assert broken_links(ROOT / page) == []


def test_a_broken_link_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `good` one\n[a](#a-good-one) [b](page.md#bad) [c](gone.md) [d](page.md)")
    assert [Path(link).name for link in broken_links(page)] == ["page.md#bad", "gone.md#"]


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    listed = {file for file, _ in links(index)}
    assert set(ROOT.glob("docs/**/*.md")) - listed == {index}


def test_every_exclusion_is_needed():
    for rule in EXCLUDED:
        assert any(re.search(rule, str(example)) for example in EXAMPLES), rule


@pytest.mark.parametrize(
    "check",
    [
        lambda reader: reader.check(Example("", "sh", "reprise state orders ORD-1")),
        lambda reader: reader.check(Example("", "sh", "reprise --version", "another\n")),
        lambda reader: require_known_flags(reader, ["reprise", "replay", "--sped", "2x"]),
        lambda reader: require_known_flags(reader, ["reprise", "replay", "--speed", "fast"]),
        lambda reader: require_readable_sql(reader, "DROP SINK a b"),
    ],
)
def test_a_wrong_example_is_noticed(check, reader):
    with pytest.raises(AssertionError):
        check(reader)
