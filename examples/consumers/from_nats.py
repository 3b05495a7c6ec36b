"""Prints each change of the orders, from NATS. It keeps its place in a file, as a service would in its database."""

import asyncio
import json
import os
from pathlib import Path

import nats
from nats.js.api import ConsumerConfig, DeliverPolicy

STREAM = os.getenv("STREAM", "TAILRACE")
SUBJECTS = f"{os.getenv('PREFIX', 'cdc')}.{os.getenv('COLLECTION', 'shop.orders')}.*"
PLACE = Path(os.getenv("NAME", "printer") + ".place")


async def main() -> None:
    # It exits if the connection is lost, so that each new one begins with the check for expired messages.
    js = (await nats.connect(os.getenv("NATS_URL", "nats://127.0.0.1:4222"), allow_reconnect=False)).jetstream()
    done = int(PLACE.read_text()) if PLACE.exists() else 0
    if (await js.stream_info(STREAM)).state.first_seq > done + 1:
        print("gap expired", flush=True)

    start = ConsumerConfig(deliver_policy=DeliverPolicy.BY_START_SEQUENCE, opt_start_seq=done + 1)
    subscription = await js.subscribe(SUBJECTS, stream=STREAM, ordered_consumer=True, config=start)
    while True:
        message = await subscription.next_msg(timeout=None)
        event = json.loads(message.data)
        if ref := event.get("tailraceRef"):
            stored = await (await js.object_store(ref["bucket"])).get(ref["name"])
            event = json.loads(stored.data or b"")
        about = event.get("reason") or json.dumps(event.get("documentKey", {}).get("_id"))
        print(event["operationType"], about, (event.get("fullDocument") or {}).get("status", ""), flush=True)
        draft = PLACE.with_suffix(".new")
        draft.write_text(str(message.metadata.sequence.stream))
        draft.replace(PLACE)


asyncio.run(main())
