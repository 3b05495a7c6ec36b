"""Loads JSON Lines into DuckDB, which finds the types itself, and prints "id n" for each."""

import sys

import duckdb

documents = duckdb.read_json(sys.argv[1])
types = dict(zip(documents.columns, map(str, documents.types), strict=True))
wanted = {
    "at": "TIMESTAMP WITH TIME ZONE",
    "big": "BIGINT",
    "ratio": "DOUBLE",
    "price": "VARCHAR",
    "owner": "VARCHAR",
}
assert wanted.items() <= types.items(), types
assert documents.aggregate('min(year("at")), max(big)').fetchall() == [(1950, 2**63 - 1)]
for row in documents.select("_id, n").fetchall():
    print(*row)
