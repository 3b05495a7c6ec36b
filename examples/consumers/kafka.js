// Prints each change of the orders, from Kafka. Its group commits an offset only after the handler has returned.
import { randomUUID } from "node:crypto";
import { createRequire } from "node:module";
import kafkajs from "kafkajs";

const { KAFKA_BROKERS = "127.0.0.1:9092", PREFIX = "cdc", COLLECTION = "shop.orders", NAME = "printer" } = process.env;
const topic = `${PREFIX}.${COLLECTION}`;

// Tailrace compresses with snappy by default.
kafkajs.CompressionCodecs[kafkajs.CompressionTypes.Snappy] = createRequire(import.meta.url)("kafkajs-snappy");
const kafka = new kafkajs.Kafka({ brokers: KAFKA_BROKERS.split(","), logLevel: kafkajs.logLevel.WARN });

/**
 * Joins the chunks of a large message.
 * @param {{topic: string, name: string, bytes: number}} ref @param {string} offset @returns {Promise<string>}
 */
async function fetchLarge(ref, offset) {
  const reader = kafka.consumer({ groupId: `${NAME}-large-${randomUUID()}` });
  await reader.subscribe({ topic: ref.topic, fromBeginning: true });
  let body = Buffer.alloc(0);
  await new Promise((resolve, reject) => {
    /** @type {import("kafkajs").EachMessageHandler} */
    const eachMessage = async ({ message }) => {
      if (BigInt(message.offset) < BigInt(offset) || body.length >= ref.bytes) return;
      if (String(message.key) !== ref.name || !message.value) return reject(new Error(`${ref.name} is gone`));
      body = Buffer.concat([body, message.value]);
      if (body.length >= ref.bytes) resolve(null);
    };
    reader
      .run({ autoCommit: false, eachMessage })
      .then(() => reader.seek({ topic: ref.topic, partition: 0, offset }), reject);
  }).finally(() => reader.disconnect());
  return body.toString();
}

// The client would pass over expired records without a word.
const admin = kafka.admin();
const [{ partitions: committed }] = await admin.fetchOffsets({ groupId: NAME, topics: [topic] });
for (const { partition, low } of await admin.fetchTopicOffsets(topic)) {
  const next = Number(committed.find((p) => p.partition === partition)?.offset);
  if (Number(low) > Math.max(next, 0)) console.log("gap expired");
}
await admin.disconnect();

const consumer = kafka.consumer({ groupId: NAME, readUncommitted: false });
await consumer.subscribe({ topic, fromBeginning: true });
await consumer.run({
  eachMessage: async ({ message }) => {
    if (!message.value) return; // a tombstone, which follows its delete
    let event = JSON.parse(message.value.toString());
    if (event.tailraceRef) {
      event = JSON.parse(await fetchLarge(event.tailraceRef, String(message.headers?.["Tailrace-Ref-Offset"])));
    }
    console.log(
      event.operationType,
      event.reason ?? JSON.stringify(event.documentKey?._id),
      event.fullDocument?.status ?? "",
    );
  },
});
