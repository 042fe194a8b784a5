// The loads of driver/load.rs on node-redisson: URL LOAD KEY SECONDS TASKS CLIENTS.
const { setTimeout: sleep } = require("node:timers/promises");
const { Redisson } = require("node-redisson");

const SETTLE_MS = 110;
const now = () => performance.now();

async function separate(clients, key, end) {
  let count = 0;
  const task = async (client, index) => {
    const lock = client.getLock(`${key}-${index}`);
    for (; now() < end; count++) {
      await lock.lock();
      await lock.unlock();
    }
  };
  await Promise.all(clients.map(task));
  return { count, times: [] };
}

async function contend(clients, key, end) {
  const times = [];
  let count = 0;
  let holder;
  const task = async (client, index) => {
    const lock = client.getLock(key);
    while (now() < end) {
      const asked = now();
      await lock.lock();
      times.push(now() - asked);
      if (holder !== index) count++;
      holder = index;
      await lock.unlock();
    }
  };
  await Promise.all(clients.map(task));
  return { count, times };
}

async function handoff(clients, key, end) {
  const locks = clients.map((client) => client.getLock(key));
  const times = [];
  await locks[0].lock();
  while (now() < end) {
    const granted = locks[1].lock().then(now);
    await sleep(SETTLE_MS);
    const released = now();
    await locks[0].unlock();
    times.push((await granted) - released);
    locks.reverse();
  }
  await locks[0].unlock();
  return { count: times.length, times };
}

async function main(url, load, key, seconds, tasks, connections) {
  const { hostname: host, port } = new URL(url);
  // A waiter that misses the last release sleeps for a whole lease, so the lease is kept short.
  const settings = { redis: { options: { host, port, enableAutoPipelining: tasks > 2 } }, lockWatchdogTimeout: 1000n };
  const connected = Array.from({ length: connections }, () => new Redisson(settings));
  for (const lock of connected.map((client) => client.getLock(key))) await lock.lock().then(() => lock.unlock());
  const clients = Array.from({ length: tasks }, (_, index) => connected[index % connections]);
  const began = now();
  const report = await { separate, contend, handoff }[load](clients, key, began + seconds * 1000);
  process.stdout.write(JSON.stringify({ ...report, seconds: (now() - began) / 1000 }), () => process.exit());
}

main(...process.argv.slice(2));
