#!/usr/bin/env python3
"""Prints the version of a sink's database, and one row. It needs `pip install rocksdict`.

read.py /srv/orders ORD-1
"""

import json
import sys

from rocksdict import AccessType, Options, Rdict

folder, *key = sys.argv[1:]
# This opens the database as it is now, also while Reprise writes to it.
database = Rdict(folder, Options(raw_mode=True), access_type=AccessType.read_only())
encoded = json.dumps(key, separators=(",", ":"), ensure_ascii=False).encode()
print("version", json.loads(database[b"_version"] or "0"))
print((database.get(encoded) or b"no such row").decode())
