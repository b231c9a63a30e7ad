"""Apache Flink, from the jars in its PyPI package."""

import subprocess
from dataclasses import replace
from importlib.metadata import distribution
from itertools import cycle
from pathlib import Path

from measure import Run, process


def launcher(folder: Path, *jars: str) -> list[str]:
    """Compiles FlinkQuery.java into `folder`, and returns the command without its arguments."""
    libraries = distribution("apache-flink-libraries").locate_file("pyflink/lib")
    classes = ":".join([f"{libraries}/*", str(folder), *jars])
    source = Path(__file__).with_name("FlinkQuery.java")
    subprocess.run(["javac", "-proc:none", "-cp", classes, "-d", folder, source], check=True)
    opened = [f"--add-opens=java.base/java.{name}=ALL-UNNAMED" for name in ["util", "lang", "time"]]
    return ["java", *opened, "-cp", classes, "FlinkQuery"]


def with_options(command: list[str], *options: str) -> list[str]:
    """Adds options of the JVM. A setting of Flink is one too, as `-Dname=value`."""
    java, *rest = command
    return [java, *options, *rest]


def table(name: str, path: Path, columns: str) -> str:
    """The DDL for a CSV file with no header, or for a folder of them."""
    return f"""CREATE TABLE {name} ({columns}) WITH (
        'connector' = 'filesystem', 'path' = '{path}', 'format' = 'csv', 'csv.null-literal' = '')"""


def command(
    folder: Path, file: Path, columns: str, query: str, delay_ms: int | None = None
) -> list[str]:
    """The file is CSV with no header."""
    delay = [] if delay_ms is None else [str(delay_ms)]
    return [*launcher(folder), table("file", file, columns), query, *delay]


def partitions(file: Path, count: int) -> Path:
    """Deals the rows out to a folder of files, as Flink gives a CSV file to only one reader."""
    folder = file.with_name(f"{file.stem}-in-{count}")
    if not folder.exists():
        folder.mkdir()
        parts = [(folder / f"{number}.csv").open("wb") for number in range(count)]
        with file.open("rb") as lines:
            next(lines)
            for line, part in zip(lines, cycle(parts)):
                part.write(line)
        for part in parts:
            part.close()
    return folder


def tuned(command: list[str], parallelism: int) -> list[str]:
    memory = ["-XX:+UseParallelGC", "-XX:MaxRAMPercentage=60"]
    return with_options(command, *memory, f"-Dparallelism.default={parallelism}")


def time_job(command: list[str]) -> Run:
    """The time of the job alone, without starting Java or planning. Its rows are dropped."""
    run = process(with_options(command, "-Doutput=seconds"))
    [[seconds]] = run.rows
    return replace(run, seconds=float(seconds))
