"""Prints each change of the orders, from Kafka. Its group commits an offset only after the change is handled."""

import json
import os
from contextlib import closing

from confluent_kafka import Consumer, KafkaException, Message, TopicPartition

TOPIC = f"{os.getenv('PREFIX', 'cdc')}.{os.getenv('COLLECTION', 'shop.orders')}"
SETTINGS = {
    "bootstrap.servers": os.getenv("KAFKA_BROKERS", "127.0.0.1:9092"),
    "group.id": os.getenv("NAME", "printer"),
    "isolation.level": "read_committed",
    "auto.offset.reset": "earliest",
    "enable.auto.offset.store": False,
}


def next_record(consumer: Consumer) -> Message:
    while (record := consumer.poll(1)) is None:
        pass
    if record.error():
        raise KafkaException(record.error())
    return record


def fetch_large(topic: str, name: str, size: int, offset: int) -> bytes:
    with closing(Consumer(SETTINGS)) as chunks:
        chunks.assign([TopicPartition(topic, 0, offset)])
        body = b""
        while len(body) < size:
            chunk = next_record(chunks)
            if chunk.key() != name.encode():
                raise LookupError(f"{name} is gone")
            body += chunk.value() or b""
        return body


def look_for_expired(consumer: Consumer, partitions: list[TopicPartition]) -> None:
    """The client would pass over expired records without a word."""
    for committed in consumer.committed(partitions):
        oldest, _ = consumer.get_watermark_offsets(committed)
        if oldest > max(committed.offset, 0):
            print("gap expired", flush=True)


with closing(Consumer(SETTINGS)) as group:
    group.subscribe([TOPIC], on_assign=look_for_expired)
    while True:
        record = next_record(group)
        if body := record.value():  # a tombstone has none, and follows its delete
            event = json.loads(body)
            if ref := event.get("tailraceRef"):
                offset = int(dict(record.headers() or {})["Tailrace-Ref-Offset"] or 0)
                event = json.loads(fetch_large(ref["topic"], ref["name"], ref["bytes"], offset))
            about = event.get("reason") or json.dumps(event.get("documentKey", {}).get("_id"))
            print(event["operationType"], about, (event.get("fullDocument") or {}).get("status", ""), flush=True)
        group.store_offsets(record)
