// with_node_schedule.js READY_COMMAND: run the jobs of ./jobs.json.
const { spawn } = require("child_process");
const { readFileSync } = require("fs");
const { scheduleJob } = require("node-schedule");

const run = (command) => spawn("/bin/sh", ["-c", command], { stdio: "ignore" });

for (const [name, command, second, minute, hour] of JSON.parse(readFileSync("jobs.json"))) {
  scheduleJob(name, `${second} ${minute} ${hour} * * *`, () => void run(command));
}
run(process.argv[2]);
