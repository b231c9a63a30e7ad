"""One MinIO server on loopback, with the bucket `lake`."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.request import urlopen

from servers import free_port, running

KEY, SECRET = "GK" + "0" * 24, "0" * 64


class Minio:
    url = "s3://lake"

    def __init__(self, folder: Path) -> None:
        self.folder, self.port = folder, free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        (folder / "data" / "lake").mkdir(parents=True)

    @property
    def variables(self) -> dict[str, str]:
        """What a client needs in its environment."""
        return {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": self.endpoint,
        }

    def is_ready(self) -> bool:
        try:
            return bool(urlopen(f"{self.endpoint}/minio/health/cluster").status == 200)
        except OSError:
            return False

    @contextmanager
    def running(self, stop: signal.Signals = signal.SIGINT) -> Iterator[None]:
        settings = [f"MINIO_ROOT_USER={KEY}", f"MINIO_ROOT_PASSWORD={SECRET}", "MINIO_BROWSER=off"]
        command: list[str | Path] = ["env", *settings, "MINIO_UPDATE=off", "minio"]
        command += ["--certs-dir", self.folder, "server", "--address", f"127.0.0.1:{self.port}"]
        with running([*command, self.folder / "data"], self.port, self.folder / "minio.log", stop):
            deadline = time.monotonic() + 120
            while not self.is_ready():
                if time.monotonic() > deadline:
                    raise RuntimeError((self.folder / "minio.log").read_text())
                time.sleep(0.1)
            yield
