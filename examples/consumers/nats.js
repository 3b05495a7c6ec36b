// Prints each change of the orders, from NATS. It keeps its place in a file, as a service would in its database.
import { existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { jetstream } from "@nats-io/jetstream";
import { Objm } from "@nats-io/obj";
import { connect } from "@nats-io/transport-node";

const { NATS_URL = "nats://127.0.0.1:4222", STREAM = "TAILRACE", PREFIX = "cdc" } = process.env;
const { COLLECTION = "shop.orders", NAME = "printer" } = process.env;
const placeFile = `${NAME}.place`;

// It exits if the connection is lost, so that each new one begins with the check for expired messages.
const connection = await connect({ servers: NATS_URL, reconnect: false });
const stream = await jetstream(connection).streams.get(STREAM);
const done = existsSync(placeFile) ? Number(readFileSync(placeFile, "utf8")) : 0;
if ((await stream.info()).state.first_seq > done + 1) console.log("gap expired");

const ordered = await stream.getConsumer({ filter_subjects: `${PREFIX}.${COLLECTION}.*`, opt_start_seq: done + 1 });
for await (const message of await ordered.consume()) {
  let event = JSON.parse(message.string());
  if (event.tailraceRef) {
    const bucket = await new Objm(connection).open(event.tailraceRef.bucket);
    const body = await bucket.getBlob(event.tailraceRef.name);
    if (!body) throw new Error(`the large message of ${event._id} is gone`);
    event = JSON.parse(Buffer.from(body).toString());
  }
  console.log(
    event.operationType,
    event.reason ?? JSON.stringify(event.documentKey?._id),
    event.fullDocument?.status ?? "",
  );
  writeFileSync(`${placeFile}.new`, String(message.seq));
  renameSync(`${placeFile}.new`, placeFile);
}
