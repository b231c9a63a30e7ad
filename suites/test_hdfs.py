"""The remote archive on Hadoop's mini-cluster."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from archive_cases import ArchiveCases
from servers import free_port


class Hdfs:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"hdfs://127.0.0.1:{self.port}"

    @contextmanager
    def running(self):
        source, log = Path(__file__).with_name("MiniHdfs.java"), self.folder / "hdfs.log"
        command = [
            "java",
            "-cp",
            os.environ["HADOOP_JARS"],
            source,
            self.folder / "hdfs",
            str(self.port),
        ]
        with (
            log.open("a") as errors,
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as cluster,
        ):
            try:
                assert "ready\n" in cluster.stdout, log.read_text()
                yield
            finally:
                cluster.terminate()


@pytest.fixture
def service(tmp_path):
    return Hdfs(tmp_path)


@pytest.fixture
def place(service):
    with service.running():
        yield f"{service.url}/shop"


class TestHdfs(ArchiveCases):
    pass
