"""Prints "id n" for each document that an Avro topic leaves a consumer with."""

import json
import sys

from confluent_kafka import Consumer, KafkaError
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

broker, registry, topic, message_format = sys.argv[1:]
decode = AvroDeserializer(SchemaRegistryClient({"url": registry}))
consumer = Consumer(
    {
        "bootstrap.servers": broker,
        "group.id": topic,
        "auto.offset.reset": "earliest",
        "enable.auto.commit": False,
        "enable.partition.eof": True,
    }
)
consumer.subscribe([topic])
documents = {}
while True:
    record = consumer.poll(30)
    if record.error() and record.error().code() == KafkaError._PARTITION_EOF:
        break
    key = record.key()
    value = decode(record.value(), SerializationContext(topic, MessageField.VALUE))
    if message_format == "debezium":
        key = decode(key, SerializationContext(topic, MessageField.KEY))["id"]
        value = value and value["after"] and json.loads(value["after"])
    documents[key] = value
consumer.close()
for document in documents.values():
    if document:
        print(document["_id"], document["n"])
