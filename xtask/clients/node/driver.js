// Runs commands from stdin on KafkaJS.
//
// Usage: driver.js ADDRESS. `conformance::drivers` defines the commands.

const { randomUUID } = require("node:crypto");
const fs = require("node:fs");
const readline = require("node:readline");

const { CompressionTypes, Kafka, Partitioners, logLevel } = require("kafkajs");

const NULL = "NULL";
const PRODUCING = { createPartitioner: Partitioners.DefaultPartitioner };

const lines = readline.createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const members = new Map();

/** Its log goes to stderr, since stdout is for replies. */
function cluster(options = {}) {
  return new Kafka({
    brokers: [process.argv[2]],
    logLevel: logLevel.WARN,
    logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
    ...options,
  });
}

async function using(client, work) {
  try {
    await client.connect();
    return await work(client);
  } finally {
    await client.disconnect();
  }
}

function pairsOf(words) {
  return words.map((word) => /([^=]*)=(.*)/.exec(word).slice(1));
}

async function* wavesFromInput() {
  const messages = [];
  for (let line; (line = (await lines.next()).value) !== "."; ) {
    if (line === "flush") {
      yield messages.splice(0);
      continue;
    }
    const [time, key, value, headers] = line.split("\t");
    const message = {
      timestamp: time || undefined,
      key: key === NULL ? null : key,
      value: value === NULL ? null : value,
      headers: {},
    };
    for (const [name, text] of pairsOf(headers.split(",").filter(Boolean))) {
      (message.headers[name] ??= []).push(text);
    }
    messages.push(message);
  }
  if (messages.length > 0) yield messages;
}

/** KafkaJS does not tell the type of a timestamp. */
function lineOf({ offset, timestamp, key, value, headers }) {
  const pairs = Object.entries(headers).flatMap(([name, texts]) =>
    [texts].flat().map((text) => `${name}=${text}`),
  );
  return [offset, "?", timestamp, key ?? NULL, value ?? NULL, pairs.join(",")].join("\t");
}

/** Each gives the lines of its reply. */
const commands = {
  write(topic, ...words) {
    const settings = Object.fromEntries(pairsOf(words));
    const acks = { 0: 0, 1: 1 }[settings.acks] ?? -1;
    const compression = { gzip: CompressionTypes.GZIP }[settings["compression.type"]];
    const idempotent = settings["enable.idempotence"] === "true";
    return using(cluster().producer({ ...PRODUCING, idempotent }), async (producer) => {
      const offsets = [];
      for await (const messages of wavesFromInput()) {
        const [written] = await producer.send({ topic, messages, acks, compression });
        messages.forEach((_, index) => offsets.push(written ? Number(written.baseOffset) + index : -1));
      }
      return offsets;
    });
  },

  /** KafkaJS reads only as a member of a group. */
  read(topic, count) {
    const options = { groupId: randomUUID(), maxWaitTimeInMs: 50 };
    return using(cluster().consumer(options), async (consumer) => {
      await consumer.subscribe({ topic, fromBeginning: true });
      const read = [];
      return new Promise((resolve, reject) => {
        consumer.on(consumer.events.CRASH, ({ payload }) => reject(payload.error));
        const eachMessage = ({ partition, message }) => {
          if (partition === 0 && read.push(lineOf(message)) === Number(count)) resolve([...read]);
        };
        consumer.run({ eachMessage }).catch(reject);
      });
    });
  },

  /** For a time past the last record, KafkaJS gives the end of the partition. */
  lookup(topic, time) {
    return using(cluster().admin(), async (admin) => {
      const [{ high }] = await admin.fetchTopicOffsets(topic);
      const [{ offset }] = await admin.fetchTopicOffsetsByTimestamp(topic, Number(time));
      return [offset === high ? -1 : offset];
    });
  },

  async create(topic, partitions, ...words) {
    const configEntries = pairsOf(words).map(([name, value]) => ({ name, value }));
    const topics = [{ topic, numPartitions: Number(partitions), configEntries }];
    // Its wait for leaders gives up at once if the broker has not heard of the topic yet.
    await using(cluster().admin(), (admin) => admin.createTopics({ topics, waitForLeaders: false }));
    return [];
  },

  async delete(topic) {
    await using(cluster().admin(), (admin) => admin.deleteTopics({ topics: [topic] }));
    return [];
  },

  async list(prefix) {
    const names = await using(cluster().admin(), (admin) => admin.listTopics());
    return names.filter((name) => name.startsWith(prefix)).sort();
  },

  transact(transactionalId, topic, ...steps) {
    const options = { ...PRODUCING, transactionalId, idempotent: true, maxInFlightRequests: 1 };
    return using(cluster().producer(options), async (producer) => {
      const endings = [];
      let open;
      for (const step of steps) {
        open ??= await producer.transaction();
        if (step === "pause") {
          console.log([...endings.splice(0), "."].join("\n"));
          await lines.next();
        } else if (step === "commit" || step === "abort") {
          await open[step]();
          endings.push(step === "commit" ? "committed" : "aborted");
          open = undefined;
        } else {
          await open.send({ topic, messages: [{ value: step, partition: Number(step) % 2 }] });
        }
      }
      return endings;
    });
  },

  async login(topic, address, ...words) {
    const settings = Object.fromEntries(pairsOf(words));
    const secured = cluster({
      brokers: [address],
      ssl: { ca: fs.readFileSync(settings["ssl.ca.location"]) },
      sasl: {
        mechanism: settings["sasl.mechanism"],
        username: settings["sasl.username"],
        password: settings["sasl.password"],
      },
    });
    try {
      await using(secured.producer(PRODUCING), (it) => it.send({ topic, messages: [{ value: "x" }] }));
      return ["written"];
    } catch (error) {
      if (error.name !== "KafkaJSSASLAuthenticationError") throw error;
      return ["refused"];
    }
  },

  /** `drivers::consumer_group` defines what a member notes. */
  async join(groupId, name, history, topic, ...words) {
    const settings = Object.fromEntries(pairsOf(words));
    const timers = settings["session.timeout.ms"] && {
      sessionTimeout: Number(settings["session.timeout.ms"]),
      heartbeatInterval: Number(settings["heartbeat.interval.ms"]),
      // It sends heartbeats only between fetches.
      maxWaitTimeInMs: 200,
    };
    const consumer = cluster({ clientId: name }).consumer({ groupId, ...timers });
    const note = (...event) => fs.appendFileSync(history, `${name} ${event.join(" ")}\n`);
    const fail = (error) => note("failed", JSON.stringify(error.message));
    let held = [];
    consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
      held = (payload.memberAssignment[topic] ?? []).map((partition) => `${topic}/${partition}`);
      note("gained", ...held);
    });
    const release = () => note("released", ...held.splice(0));
    consumer.on(consumer.events.REBALANCING, release);
    consumer.on(consumer.events.CRASH, ({ payload }) => fail(payload.error));
    await consumer.connect();
    await consumer.subscribe({ topic, fromBeginning: true });
    const eachMessage = ({ partition, message }) =>
      note("read", `${topic}/${partition}`, message.offset, message.value);
    consumer.run({ eachMessage }).catch(fail);
    members.set(`${groupId} ${name}`, () => {
      release();
      return consumer.disconnect();
    });
    return [];
  },

  async leave(groupId, name) {
    await members.get(`${groupId} ${name}`)();
    return [];
  },
};

async function main() {
  for (let next; !(next = await lines.next()).done; ) {
    const [command, ...words] = next.value.trim().split(/\s+/);
    console.log([...(await commands[command](...words)), "."].join("\n"));
  }
}

main();
