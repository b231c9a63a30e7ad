"""schemathesis tries the OpenAPI document, and Prometheus's parser reads the metrics."""

import subprocess
from urllib.request import urlopen

from prometheus_client.openmetrics.parser import text_string_to_metric_families


def test_no_request_gives_a_server_error_or_an_undescribed_answer(shop, tmp_path):
    # A subscription that follows never ends.
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"query.follow" = "false"\n')
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    flags = f"--checks {checks},response_schema_conformance --seed 1 --max-examples 200"
    command = ["schemathesis", "run", f"{shop.url}/openapi.json", *flags.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    print(done.stdout)
    assert done.returncode == 0


def test_the_metrics_parse(shop):
    with urlopen(f"{shop.url}/metrics") as response:
        families = {it.name: it for it in text_string_to_metric_families(response.read().decode())}
    assert families["reprise_position"].samples[0].value == 3
    assert families["reprise_append_seconds"].type == "histogram"
