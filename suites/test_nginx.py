"""curl's calls to a real nginx, recorded and replayed."""

import gzip
import os
import subprocess

from servers import nginx, reprise_recorder


def test_a_replay_has_no_differences_until_one_answer_changes(store, tmp_path):
    site = tmp_path / "site"
    (site / "docs").mkdir(parents=True)
    picture, page = bytes(range(256)) * 400, "<p>Zoë</p>\n" * 500
    (site / "picture.bin").write_bytes(picture)
    (site / "page.html").write_text(page)
    (site / "price.json").write_text('{"sku": "pen", "cents": 250}')

    with nginx(tmp_path) as url:
        with reprise_recorder(store.folder, url) as recorder:

            def curl(path, *flags):
                command = ["curl", "-sS", "--noproxy", "*", *flags, recorder + path]
                return subprocess.check_output(command)

            assert curl("/picture.bin") == picture
            assert curl("/picture.bin", "-r", "10-19") == picture[10:20]
            assert (
                gzip.decompress(curl("/page.html", "-H", "Accept-Encoding: gzip")) == page.encode()
            )
            assert f"content-length: {len(picture)}".encode() in curl("/picture.bin", "-I").lower()
            assert b"404" in curl("/nothing?q=a%20b")
            assert b"301" in curl("/docs")
            assert b"250" in curl("/price.json")
            upload = ["--data-binary", f"@{site}/picture.bin", "-H", "Transfer-Encoding: chunked"]
            assert curl("/events", *upload) == b"ok"

        [receipt] = store.run("replay", "--to", url, "--name", "same")
        assert receipt["delivered"] == 8
        [diff] = store.run("diff", "same")
        assert (diff["events"], diff["differing_events"], diff["notes"]) == (8, 0, [])

        (site / "price.json").write_text('{"sku": "pen", "cents": 205}')
        store.run("replay", "--to", url, "--name", "changed")

    command = [os.environ["REPRISE"], "diff", "changed", "--store", store.folder, "--format", "csv"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    [[field, count, *_, before, after]] = [line.split(",") for line in done.stdout.splitlines()[1:]]
    assert (done.returncode, field, count, before, after) == (
        3,
        "answer $.cents",
        "1",
        "250",
        "205",
    )
