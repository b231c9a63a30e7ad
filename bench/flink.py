"""Apache Flink, from the jars in its PyPI package."""

import subprocess
from importlib.metadata import distribution
from pathlib import Path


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
