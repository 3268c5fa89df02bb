// with_bullmq.js MANY FEW PORT: print the seconds taken by bulk enqueue, drain and single enqueue.
const { Queue, Worker } = require("bullmq");

const [many, few, port] = process.argv.slice(2).map(Number);
const connection = { host: "127.0.0.1", port };
const queue = new Queue("bench", { connection });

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

async function timedDrain(concurrency) {
  const worker = new Worker("bench", async () => {}, { connection, concurrency, autorun: false });
  await worker.waitUntilReady();
  let left = many;
  const seconds = await timed(() => {
    worker.run();
    return new Promise((done) => worker.on("completed", () => --left || done()));
  });
  await worker.close();
  return seconds;
}

async function singly() {
  for (let n = 0; n < few; n++) await queue.add("nothing", { n });
}

async function main() {
  await queue.waitUntilReady();
  const bulks = [], drains = [];
  for (const concurrency of [200, 50]) {
    bulks.push(await timed(bulk));
    drains.push(await timedDrain(concurrency));
  }
  console.log(JSON.stringify([Math.min(...bulks), Math.min(...drains), await timed(singly)]));
  await queue.close();
}

main();
