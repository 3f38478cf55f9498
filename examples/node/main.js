// Starts a job, serves its worker topic, sends its signal and prints its event.
// Deploy flow.yaml and run a router first. Then: npm install && MESH_URL=nats://… node main.js
import { randomUUID } from "node:crypto";
import { AckPolicy, DeliverPolicy, jetstream, jetstreamManager } from "@nats-io/jetstream";
import { connect, headers, nanos } from "@nats-io/transport-node";

if (!process.env.MESH_URL) {
  console.error("Set MESH_URL to the server that the routers use.");
  process.exit(2);
}
const app = "press";
const connection = await connect({ servers: process.env.MESH_URL.split(",") });
const streams = jetstream(connection);
const manager = await jetstreamManager(connection);

function publish(subject, body, fields = {}) {
  const header = headers();
  for (const [name, value] of Object.entries(fields)) header.set(name, value);
  return streams.publish(`mesh.${app}.${subject}`, JSON.stringify(body), { headers: header });
}

// A body over 256 KiB is stored in parts, which a header names.
async function read(message) {
  const named = message.headers?.get("Mesh-Parts");
  if (!named) return message.json();
  const [stream, sequences] = named.split(" ");
  const parts = [];
  for (const sequence of sequences.split(",")) {
    parts.push((await manager.streams.getMessage(stream, { seq: Number(sequence) })).data);
  }
  return JSON.parse(Buffer.concat(parts));
}

async function answer(message, handler) {
  const keepAlive = setInterval(() => message.working(), 2000);
  try {
    const { metadata, data } = await read(message);
    let after;
    const reply = async (fields) => {
      const body = { type: "response", metadata: { ...metadata, after }, ...fields };
      after = (await publish("reply", body)).seq;
    };
    const progress = (data) => reply({ status: "pending", code: 202, data });
    await reply(
      await handler(data, progress).then(
        (data) => ({ data }),
        (error) => ({ status: "error", code: 500, data: { message: error.message } }),
      ),
    );
    // Only now that the reply is stored may the task go.
    await message.ackAck();
  } finally {
    clearInterval(keepAlive);
  }
}

async function serve(topic, handler) {
  const name = `normal~${topic.replaceAll(".", "~")}`;
  const consumer = await streams.consumers.get(`MESH_${app}_TASKS`, name);
  for (;;) {
    const message = await consumer.next();
    if (message) await answer(message, handler);
  }
}

serve("words.count", async ({ text }, progress) => {
  await progress({ stage: "counting" });
  return { words: text.split(/\s+/).length };
}).catch((error) => {
  if (!connection.isClosed()) throw error;
});

// The consumer comes before the job, so that the event cannot be missed.
const { name } = await manager.consumers.add(`MESH_${app}_EVENTS`, {
  filter_subject: `mesh.${app}.event.article.published`,
  deliver_policy: DeliverPolicy.New,
  ack_policy: AckPolicy.Explicit,
  inactive_threshold: nanos(60_000),
});
const events = await streams.consumers.get(`MESH_${app}_EVENTS`, name);

const slug = randomUUID();
const text = Array(Number(process.argv[2] ?? 3)).fill("word").join(" ");
await publish("start.article.submit", { slug, text }, { "Mesh-Job-Id": slug });
await publish("signal.article.approve", { slug, editor: "night desk" });

for await (const message of await events.consume()) {
  const { metadata, data } = await read(message);
  await message.ackAck();
  if (metadata.jid === slug) {
    console.log(JSON.stringify({ id: metadata.jid, status: metadata.status, data }));
    break;
  }
}
await connection.close();
