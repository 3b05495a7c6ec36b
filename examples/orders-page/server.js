// Serves the page, and gives it a token. A real application takes the tenant from its login.
import { createHmac } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";

const {
  JWT_SECRET,
  REALTIME_URL = "http://127.0.0.1:9390",
  COLLECTION = "shop.orders",
  REGION = "eu",
  PORT = "8080",
} = process.env;
if (!JWT_SECRET) throw new Error("set JWT_SECRET to realtime.secret");

/** @param {object} claims @param {string} secret @returns {string} */
function sign(claims, secret) {
  const parts = [{ alg: "HS256", typ: "JWT" }, claims]
    .map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"))
    .join(".");
  return `${parts}.${createHmac("sha256", secret).update(parts).digest("base64url")}`;
}

createServer((request, response) => {
  if (request.url === "/session") {
    const now = Date.now() / 1000;
    const token = sign({ iat: now, exp: now + 900, tailrace: { [COLLECTION]: { region: REGION } } }, JWT_SECRET);
    response.setHeader("Content-Type", "application/json").setHeader("Cache-Control", "no-store");
    response.end(JSON.stringify({ realtime: REALTIME_URL, collection: COLLECTION, region: REGION, token }));
  } else {
    const [file, type] = request.url === "/orders.js" ? ["orders.js", "text/javascript"] : ["index.html", "text/html"];
    response.setHeader("Content-Type", type).end(readFileSync(new URL(file, import.meta.url)));
  }
}).listen(Number(PORT), "127.0.0.1", () => console.log(`listening on http://127.0.0.1:${PORT}`));
