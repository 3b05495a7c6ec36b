"""Keeps a SQLite full-text index in step with one collection, from NATS."""

import argparse
import asyncio
import json
import sqlite3
import sys
from typing import NotRequired, TypedDict

import nats
from nats.js.api import ConsumerConfig, DeliverPolicy

SCHEMA = """
CREATE TABLE IF NOT EXISTS documents (n INTEGER PRIMARY KEY, id TEXT UNIQUE, seen INTEGER);
CREATE VIRTUAL TABLE IF NOT EXISTS search USING fts5(text);
CREATE TRIGGER IF NOT EXISTS unindex AFTER DELETE ON documents BEGIN DELETE FROM search WHERE rowid = old.n; END;
CREATE TABLE IF NOT EXISTS position AS SELECT 0 AS sequence;
CREATE TABLE IF NOT EXISTS repair AS SELECT FALSE AS needed, '' AS snapshot;
"""
INCOMPLETE = "The index may lack changes. To put it right, run tailrace snapshot for its collection."


class Event(TypedDict):
    operationType: str
    documentKey: NotRequired[dict[str, object]]
    fullDocument: NotRequired[dict[str, object] | None]
    snapshotId: NotRequired[str]
    partial: NotRequired[bool]


def note_gap(db: sqlite3.Connection) -> None:
    """Only a snapshot that begins from now on can repair the index."""
    db.execute("UPDATE repair SET needed = TRUE, snapshot = ''")
    print(INCOMPLETE, file=sys.stderr, flush=True)


def apply(db: sqlite3.Connection, event: Event, field: str) -> None:
    key = json.dumps(event.get("documentKey", {}).get("_id"))
    match event["operationType"]:
        case "gap":
            note_gap(db)
        case "snapshot_begin" if not event["partial"]:
            db.execute("UPDATE documents SET seen = 0")
            db.execute("UPDATE repair SET snapshot = ?", [event["snapshotId"]])
        case "snapshot_end" if not event["partial"]:
            # If the index has had all of it, what had neither a row nor a change was deleted during a gap.
            if db.execute("UPDATE repair SET needed = FALSE WHERE snapshot = ?", [event["snapshotId"]]).rowcount:
                db.execute("DELETE FROM documents WHERE NOT seen")
        case "drop" | "rename":
            db.execute("DELETE FROM documents")
        case "delete" | "leave":
            db.execute("DELETE FROM documents WHERE id = ?", [key])
        case _ if document := event.get("fullDocument"):
            db.execute("DELETE FROM documents WHERE id = ?", [key])
            row = db.execute("INSERT INTO documents (id, seen) VALUES (?, 1)", [key]).lastrowid
            db.execute("INSERT INTO search (rowid, text) VALUES (?, ?)", [row, str(document.get(field, ""))])


async def follow(db: sqlite3.Connection, url: str, stream: str, subject: str, field: str) -> None:
    async def find_place() -> int:
        """NATS passes over the messages that have expired without a word, so this looks for them."""
        (done,) = db.execute("SELECT sequence FROM position").fetchone()
        removed = (await js.stream_info(stream)).state.first_seq - 1
        if removed > done:
            with db:
                note_gap(db)
                db.execute("UPDATE position SET sequence = ?", [removed])
        return int(max(done, removed))

    async def on_reconnect() -> None:
        await find_place()

    js = (await nats.connect(url, max_reconnect_attempts=-1, reconnected_cb=on_reconnect)).jetstream()
    done = await find_place()
    start = ConsumerConfig(deliver_policy=DeliverPolicy.BY_START_SEQUENCE, opt_start_seq=done + 1)
    subscription = await js.subscribe(f"{subject}.*", stream=stream, ordered_consumer=True, config=start)
    async for message in subscription.messages:
        event = json.loads(message.data)
        if ref := event.get("tailraceRef"):
            stored = await (await js.object_store(ref["bucket"])).get(ref["name"])
            event = json.loads(stored.data or b"")
        # The position is in the same transaction, so a crash repeats nothing.
        with db:
            apply(db, event, field)
            db.execute("UPDATE position SET sequence = ?", [message.metadata.sequence.stream])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", help="search, and do not follow")
    parser.add_argument("--database", default="search.db")
    parser.add_argument("--nats", default="nats://127.0.0.1:4222")
    parser.add_argument("--stream", default="TAILRACE")
    parser.add_argument("--subject", default="cdc.shop.products")
    parser.add_argument("--field", default="name")
    args = parser.parse_args()
    db = sqlite3.connect(args.database, timeout=30)
    db.executescript(SCHEMA)
    if args.query:
        found = "SELECT id FROM search JOIN documents ON n = search.rowid WHERE search MATCH ? ORDER BY rank, id"
        print(*(key for (key,) in db.execute(found, [args.query])))
        if db.execute("SELECT needed FROM repair").fetchone()[0]:
            sys.exit(INCOMPLETE)
    else:
        asyncio.run(follow(db, args.nats, args.stream, args.subject, args.field))


if __name__ == "__main__":
    main()
