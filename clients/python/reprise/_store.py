"""A store for analysts. Each call runs the `reprise` command, which takes a folder or a URL alike."""

import json
import math
import os
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import date, datetime, time
from decimal import Decimal
from importlib import metadata
from pathlib import Path
from typing import IO, Any, TypeVar
from uuid import UUID

from reprise._result import Result, to_arrow_table

T = TypeVar("T")
# The command starts a line with these when it has something to say of a result.
_NOTICES = ("warning: ", "hint: ")


@dataclass(frozen=True)
class Imported:
    appended: int
    duplicates: int
    rejected: int
    version: int


@dataclass(frozen=True)
class Store:
    """See `connect`."""

    place: str
    _: KW_ONLY
    token: str | None = field(default=None, repr=False)
    ca_certificate: str | os.PathLike[str] | None = None
    branch: str | None = None
    timezone: str | None = None

    def sql(
        self,
        query: str,
        parameters: Sequence[object] = (),
        *,
        at: str | date | None = None,
        known_at: str | int | date | None = None,
        branch: str | None = None,
        timezone: str | None = None,
    ) -> Result:
        """Runs statements, and gives the last one's result. `parameters` are the values of $1, $2…

        `at` is a business time. `known_at` is a record time, a version or a tag.
        """
        from pyarrow import ipc

        if isinstance(parameters, str | bytes | Mapping):
            raise TypeError("give the parameters as a list")
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as values:
            values.write(_json(list(parameters)))
            values.flush()
            options = {"at": at, "known_at": known_at, "branch": branch, "timezone": timezone}
            options |= {"parameters": values.name, "format": "arrow-stream"}
            table, said = self._run(
                ["sql"], options, query, lambda it: ipc.open_stream(it).read_all()
            )
        _warn(said, depth=3)
        return Result(table)

    def import_frame(self, frame: object, entity_type: str, **options: object) -> Imported:
        """Imports a DataFrame of pandas or Polars, or an Arrow table, as `import_file` does."""
        from pyarrow import parquet

        with tempfile.TemporaryDirectory(prefix="reprise-") as folder:
            path = Path(folder, "frame.parquet")
            parquet.write_table(to_arrow_table(frame), path)
            return self._import(path, {"entity_type": entity_type, **options})

    def import_file(
        self, path: str | os.PathLike[str], entity_type: str | None = None, **options: object
    ) -> Imported:
        """The options are the flags of `reprise import`, as in `entity_id="order", time="at"`.

        A list repeats its flag, and a dictionary such as `event={"Paid": "paid_at"}` gives pairs.
        """
        return self._import(Path(path).absolute(), {"entity_type": entity_type, **options})

    def _import(self, path: Path, options: dict[str, object]) -> Imported:
        counts, said = self._run(
            ["import", str(path)], options | {"format": "jsonl"}, "", json.load
        )
        _warn(said, depth=4)
        return Imported(*(counts[name] for name in Imported.__dataclass_fields__))

    def _run(
        self,
        words: list[str],
        options: Mapping[str, object],
        text: str,
        read: Callable[[IO[bytes]], T],
    ) -> tuple[T, str]:
        """Gives what `read` makes of the command's output, and its messages."""
        chosen: dict[str, object] = {"branch": self.branch, "timezone": self.timezone}
        chosen |= {name: value for name, value in options.items() if value is not None}
        chosen |= {"store": self.place, "ca_certificate": self.ca_certificate}
        command = [_binary(), *words, *_flags(chosen)]
        environment = os.environ | ({"REPRISE_TOKEN": self.token} if self.token else {})
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as messages:
            given.write(text.encode())
            given.seek(0)
            found: list[T] = []
            with subprocess.Popen(
                command,
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=messages,
                env=environment,
                pipesize=1 << 20,
            ) as process:
                assert process.stdout
                try:
                    found.append(read(process.stdout))
                except (ValueError, OSError):
                    # The command's own message says why its output has ended early.
                    pass
                except BaseException:
                    process.kill()
                    raise
            messages.seek(0)
            said = messages.read().decode(errors="replace").strip()
        if process.returncode != 0 or not found:
            detail = said.removeprefix("error: ") or f"reprise ended with {process.returncode}"
            raise CommandError(detail)
        return found[0], said


class CommandError(Exception):
    """A query or an import has failed. The message says why."""


def connect(
    place: str | os.PathLike[str],
    *,
    token: str | None = None,
    ca_certificate: str | os.PathLike[str] | None = None,
    branch: str | None = None,
    timezone: str | None = None,
) -> Store:
    """`place` is a store's folder, which the first import makes, or the URL of a server."""
    text = os.fspath(place)
    whole = text if "://" in text else str(Path(text).expanduser().absolute())
    return Store(
        whole, token=token, ca_certificate=ca_certificate, branch=branch, timezone=timezone
    )


def _binary() -> str:
    """The wheel's own command comes first, since a notebook's PATH often lacks it."""
    files = [
        it for found in metadata.distributions(name="reprise-client") for it in found.files or []
    ]
    own = next((str(it.locate()) for it in files if it.name == "reprise"), None)
    if found := own or shutil.which("reprise"):
        return found
    raise CommandError("the command `reprise` is not on the PATH. Install the wheel that holds it")


def _flags(options: Mapping[str, object]) -> Iterator[str]:
    for name, given in options.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(given, Mapping):
            yield from (f"{flag}={key}={value}" for key, value in given.items())
        elif isinstance(given, list | tuple):
            yield from (f"{flag}={value}" for value in given)
        elif given is True:
            yield flag
        elif given is not None and given is not False:
            yield f"{flag}={given}"


def _json(value: Any) -> str:
    """The library would turn a decimal into a float."""
    match value:
        case Decimal() | float() if not math.isfinite(value):
            return json.dumps(json.dumps(float(value)))
        case Decimal():
            return format(value, "f")
        case datetime() | date() | time():
            return json.dumps(value.isoformat())
        case UUID():
            return json.dumps(str(value))
        case list() | tuple():
            return f"[{','.join(map(_json, value))}]"
        case _ if hasattr(value, "dtype") and value.dtype.kind == "M":
            return json.dumps(str(value))
        case _ if hasattr(value, "tolist"):
            return _json(value.tolist())
    return json.dumps(value)


def _warn(said: str, depth: int) -> None:
    for line in said.splitlines():
        if line.startswith(_NOTICES):
            warnings.warn(line.partition(": ")[2], stacklevel=depth)
