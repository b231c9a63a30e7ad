"""A store on a shared log: failover, appends beside the bare log, and reads through the cache."""

import os
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import partial
from http.client import HTTPConnection
from itertools import count, pairwise
from pathlib import Path
from urllib.request import urlopen

import boto3
from replay.v1.order_pb2 import OrderStatusChanged
from reprise import Client, new_event

from append_jobs import Load
from branch_jobs import size
from kafka_server import Kafka, tool
from measure import Run, medians, report, reprise, require_same
from minio_server import Minio
from servers import reprise_server
from store_jobs import TOTALS, Inputs

# This is what one event of `append_load` takes in the log.
EVENT_BYTES = 120


class Services:
    def __init__(self, inputs: Inputs) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=inputs.folder))
        self.minio, self.kafka, self.numbers = Minio(self.folder), Kafka(self.folder), count()

    def new_folder(self) -> Path:
        return self.folder / f"cache-{next(self.numbers)}"

    def new_log(self, kind: str) -> list[str]:
        name = f"store-{next(self.numbers)}"
        archive = f"s3://lake/{name}"
        log = self.kafka.create_log(name) if kind == "Kafka" else archive
        return ["--log", log, "--archive", archive]


@contextmanager
def started(inputs: Inputs) -> Iterator[Services]:
    services = Services(inputs)
    os.environ.update(services.minio.variables)
    with services.minio.running(), services.kafka.running():
        yield services


def append_one(client: Client) -> float:
    client.append([new_event("orders", "O1", datetime.now(UTC), OrderStatusChanged())])
    return time.perf_counter()


def longest_wait(services: Services, kind: str, fault: signal.Signals) -> float:
    """The writer gets a signal while a client appends through a follower."""
    log = services.new_log(kind)
    with ExitStack() as stack:
        writer = stack.enter_context(reprise_server(services.new_folder(), *log))
        append_one(Client(writer.url))
        others = [stack.enter_context(reprise_server(services.new_folder(), *log)) for _ in "bc"]
        client = Client(",".join(served.url for served in others))
        times = [append_one(client) for _ in range(50)]
        writer.process.send_signal(fault)
        times += [append_one(client) for _ in range(50)]
        writer.process.kill()
        stored = reprise(others[1].url, "sql", "SELECT count(*) FROM events").rows
    require_same("failover", stored, [["101"]])
    return max(later - earlier for earlier, later in pairwise(times))


def failover(inputs: Inputs) -> None:
    """The longest wait for an append when the writer is killed, stopped or frozen."""
    faults = {"killed": signal.SIGKILL, "stopped": signal.SIGTERM, "frozen": signal.SIGSTOP}
    with started(inputs) as services:
        for kind in ["S3", "Kafka"]:
            for name, fault in faults.items():
                waits = [longest_wait(services, kind, fault) for _ in range(inputs.repeats)]
                print(f"{kind}, the writer is {name}: at most {max(waits):.2f} s", flush=True)


def bare_puts(services: Services, body: bytes, seconds: int) -> tuple[float, float]:
    """Gives the objects a second that one client makes, and their median in milliseconds."""
    sign = partial(boto3.client("s3").generate_presigned_url, "put_object")
    connection, times = HTTPConnection("127.0.0.1", services.minio.port), list[float]()
    while sum(times) < seconds:
        url = sign({"Bucket": "lake", "Key": f"bare/{next(services.numbers)}"})
        began = time.perf_counter()
        connection.request("PUT", url.removeprefix(services.minio.endpoint), body)
        with connection.getresponse() as answer:
            require_same("bare PUTs", [[str(answer.status), answer.read().decode()]], [["200", ""]])
        times.append(time.perf_counter() - began)
    return len(times) / sum(times), statistics.median(times) * 1000


def bare_kafka(services: Services) -> float:
    """Gives the messages a second, with the better of small and large batches."""

    def rate(*settings: str) -> float:
        topic = services.new_log("Kafka")[1].rpartition("/")[2]
        flags = f"--topic {topic} --num-records 3000000 --record-size {EVENT_BYTES} --throughput -1"
        server = ["--bootstrap-server", services.kafka.address]
        command = tool("ProducerPerformance", *flags.split(), *server)
        command += ["--command-property", "acks=all", *settings]
        printed = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)
        return float(printed.splitlines()[-1].split(",")[1].split()[0])

    usual, large = rate(), rate("batch.size=900000", "linger.ms=5")
    print(f"kafka-producer-perf-test: {usual:,.0f}/s by default, {large:,.0f}/s in large batches")
    return max(usual, large)


def appends(inputs: Inputs) -> None:
    """Appends to a shared log, beside Kafka's own producer benchmark and beside bare PUTs."""
    with started(inputs) as services:
        of_kafka = bare_kafka(services)
        for kind in ["Kafka", "S3"]:
            for load in [Load(1, 1), Load(32, 1), Load(8, 2000, seconds=15)]:
                with reprise_server(services.new_folder(), *services.new_log(kind)) as served:
                    append_one(Client(served.url))
                    figures = load.run(served.url)
                    stored = reprise(served.url, "sql", "SELECT count(*) - 1 FROM events").rows
                require_same("shared appends", stored, [[f"{figures.events:.0f}"]])
                print(f"{kind}, {load}: {figures}", flush=True)
                if kind == "S3":
                    events = load.clients * load.batch
                    rate, median = bare_puts(services, os.urandom(events * EVENT_BYTES), 5)
                    print(
                        f"  bare PUTs of {events} events: {rate * events:,.0f}/s, p50 {median:.1f} ms"
                    )
                elif load.batch > 1:
                    print(f"  ratio {figures.per_second / of_kafka:.2f}")


def asked(url: str, query: str) -> Run:
    began = time.perf_counter()
    with urlopen(f"{url}/v1/sql?read=stale", query.encode()) as answer:
        return Run(time.perf_counter() - began, 0, [[answer.read().decode()]])


def cache(inputs: Inputs) -> None:
    """A server with an empty disk, a warm cache and one of a tenth, beside a local store."""
    queries = {
        "states": TOTALS.format("orders"),
        "events": TOTALS.format("history.orders"),
        "every column": "SELECT max(event_id), max(entity_id), max(business_time), sum(customer),"
        " max(region), max(status), sum(amount) FROM history.orders",
    }
    [[entity]] = reprise(inputs.store, "sql", "SELECT max(entity_id) FROM events").rows
    tenth = size(inputs.store / "archive") // 10
    with started(inputs) as services, reprise_server(inputs.copy_of_store("local")) as local:
        log = services.new_log("S3")
        moved = reprise(inputs.copy_of_store("moved"), "share", *log)
        print(f"reprise share: {moved.seconds:.1f} s")
        expected = reprise(local.url, "state", "orders", entity).rows
        began = time.perf_counter()
        with reprise_server(services.new_folder(), *log) as shared:
            require_same("lookup", reprise(shared.url, "state", "orders", entity).rows, expected)
            print(f"from an empty disk to the first lookup: {time.perf_counter() - began:.2f} s")
            small = services.new_folder()
            with reprise_server(small, *log, "--cache-size", str(max(tenth, 1 << 20))) as tight:
                for name, query in queries.items():
                    sides = [partial(asked, it.url, query) for it in [shared, tight, local]]
                    medians(1, *sides)
                    warm, bounded, theirs = medians(3 * inputs.repeats, *sides)
                    require_same(name, warm.rows + bounded.rows, theirs.rows * 2)
                    report(f"{name}, warm", warm, "a local store", theirs)
                    report(f"{name}, with a tenth", bounded, "a local store", theirs)
                print(f"the small cache has {size(small):,} bytes, and may have {tenth:,}")
