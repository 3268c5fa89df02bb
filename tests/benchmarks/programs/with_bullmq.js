// with_bullmq.js MANY FEW PORT: print the seconds taken by bulk enqueue, drain and single enqueue.
const { Queue, Worker } = require("bullmq");

const [many, few, port] = process.argv.slice(2).map(Number);
const connection = { host: "127.0.0.1", port };
const queue = new Queue("bench", { connection });
const worker = new Worker("bench", async () => {}, { connection, concurrency: 200, autorun: false });

async function timed(work) {
  const began = performance.now();
  await work();
  return (performance.now() - began) / 1000;
}

async function bulk() {
  const jobs = Array.from({ length: many }, (_, n) => ({ name: "nothing", data: { n } }));
  for (let first = 0; first < many; first += 1000) {
    await queue.addBulk(jobs.slice(first, first + 1000));
  }
}

function drain() {
  let left = many;
  worker.run();
  return new Promise((done) => worker.on("completed", () => --left || done()));
}

async function singly() {
  for (let n = 0; n < few; n++) await queue.add("nothing", { n });
}

async function main() {
  await Promise.all([queue.waitUntilReady(), worker.waitUntilReady()]);
  const seconds = [await timed(bulk), await timed(drain)];
  await worker.close();
  console.log(JSON.stringify([...seconds, await timed(singly)]));
  await queue.close();
}

main();
