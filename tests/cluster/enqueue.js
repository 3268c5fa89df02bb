// Adds a run with the one documented command, and with nothing but Node's own library.
const net = require("net");

const data = JSON.stringify({ to: "zoë@example.org" });
const words = ["XADD", "schedd:schedd:v1:inbox", "*", "job", "mail", "data", data];
const command = words.map((word) => `$${Buffer.byteLength(word)}\r\n${word}\r\n`).join("");

const socket = net.connect(Number(process.argv[2]), "127.0.0.1");
socket.write(`*${words.length}\r\n${command}`);
socket.once("data", (reply) => {
  process.exitCode = reply.toString().startsWith("$") ? 0 : 1;
  socket.end();
});
