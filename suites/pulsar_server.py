"""One Apache Pulsar broker on loopback."""

import base64
import hmac
import json
import os
import signal
import urllib.error
import urllib.request
from contextlib import contextmanager

from servers import free_port, running
from waiting import eventually

SECRET = b"a dummy secret, which has 32 bytes"


def token_of(role):
    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    signed = b".".join(encoded(json.dumps(it).encode()) for it in [{"alg": "HS256"}, {"sub": role}])
    return (signed + b"." + encoded(hmac.digest(SECRET, signed, "sha256"))).decode()


class Pulsar:
    """With `certificates` it wants a token, and also takes TLS at `secure_address`."""

    def __init__(self, folder, certificates=None):
        self.folder, self.port, self.web_port = folder, free_port(), free_port()
        self.address, self.secure_address = f"localhost:{self.port}", f"localhost:{free_port()}"
        settings = f"""
            clusterName=standalone
            bindAddress=127.0.0.1
            advertisedAddress=localhost
            listeningInterface=lo
            allowLoopback=true
            brokerServicePort={self.port}
            webServicePort={self.web_port}
            managedLedgerDefaultEnsembleSize=1
            managedLedgerDefaultWriteQuorum=1
            managedLedgerDefaultAckQuorum=1
            managedLedgerMaxEntriesPerLedger=200
            managedLedgerMinLedgerRolloverTimeMinutes=0
            brokerDeleteInactiveTopicsEnabled=false
            nettyMaxFrameSizeBytes=6000000
            diskUsageThreshold=0.999
            diskUsageWarnThreshold=0.999
        """
        if certificates:
            settings += f"""
                brokerServicePortTls={self.secure_address.split(":")[1]}
                tlsCertificateFilePath={certificates / "server.pem"}
                tlsKeyFilePath={certificates / "server.key"}
                authenticationEnabled=true
                authenticationProviders=org.apache.pulsar.broker.authentication.AuthenticationProviderToken
                tokenSecretKey=data:;base64,{base64.b64encode(SECRET).decode()}
                brokerClientAuthenticationPlugin=org.apache.pulsar.client.impl.auth.AuthenticationToken
                brokerClientAuthenticationParameters=token:{token_of("broker")}
            """
        (folder / "pulsar.conf").write_text(settings)

    def admin(self, method, path, body=None):
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.web_port}/admin/v2/{path}",
            None if body is None else json.dumps(body).encode(),
            {"Content-Type": "application/json", "Authorization": f"Bearer {token_of('test')}"},
            method=method,
        )
        with urllib.request.urlopen(request, timeout=60) as answer:
            return json.loads(answer.read() or "null")

    def is_ready(self):
        try:
            return "public/default" in self.admin("GET", "namespaces/public")
        except (urllib.error.URLError, ConnectionError):
            return False

    @contextmanager
    def running(self):
        packages = [
            "java.io",
            "java.lang",
            "java.nio",
            "sun.net",
            "sun.nio.ch",
            "jdk.internal.misc",
        ]
        command = ["java", "-Xmx1g", "-Djava.net.preferIPv4Stack=true"]
        command += [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in packages]
        command += ["-cp", os.environ["PULSAR_JARS"], "org.apache.pulsar.PulsarStandaloneStarter"]
        command += ["--config", self.folder / "pulsar.conf", "--no-functions-worker"]
        command += ["--no-stream-storage", "--metadata-dir", self.folder / "metadata"]
        command += ["--bookkeeper-dir", self.folder / "ledgers"]
        with running(command, self.port, self.folder / "pulsar.log", signal.SIGTERM):
            eventually(self.is_ready, True)
            yield
