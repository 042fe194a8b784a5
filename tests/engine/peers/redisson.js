// Locks and unlocks the key "job" with node-redisson, as the lines of its input say.
const { createInterface } = require("node:readline");
const { Redisson } = require("node-redisson");

async function main(port) {
  const redisson = new Redisson({ redis: { options: { host: "127.0.0.1", port } } });
  const lock = redisson.getLock("job");
  const verbs = {
    lock: () => lock.lock().then(() => "locked"),
    try: () => lock.tryLock(0).then((held) => (held ? "locked" : "denied")),
    unlock: () => lock.unlock().then(() => "unlocked"),
  };
  for await (const verb of createInterface({ input: process.stdin })) console.log(await verbs[verb]());
  await redisson.quit();
}

main(Number(process.argv[2]));
