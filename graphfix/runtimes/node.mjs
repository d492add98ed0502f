// The worker for onnxruntime-web. It finds the package through NODE_PATH, and never in the working folder,
// which may have come with an untrusted model.

import { readFileSync, readdirSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, dirname, join } from "node:path";
import { createInterface } from "node:readline";

import { answering } from "./web.mjs";

const host = {
  version: `node ${process.versions.node}`,
  fromBase64: (text) => new Uint8Array(Buffer.from(text, "base64")),
  toBase64: (bytes) => Buffer.from(bytes).toString("base64"),
  read(path) {
    // A model comes in a folder of its own, so any other file there holds weights.
    const others = readdirSync(dirname(path), { withFileTypes: true }).filter(
      (entry) => entry.isFile() && entry.name !== basename(path),
    );
    const externalData = others.map(({ name }) => ({ path: name, data: readFileSync(join(dirname(path), name)) }));
    return { model: readFileSync(path), externalData };
  },
};

let answer;
try {
  answer = answering(createRequire(import.meta.url)("onnxruntime-web"), host);
} catch (error) {
  answer = () => ({ error: error.message.split("\n")[0] });
}
console.log = console.error; // The answers have stdout to themselves.
for await (const line of createInterface({ input: process.stdin })) {
  process.stdout.write(`${JSON.stringify(await answer(JSON.parse(line)))}\n`);
}
process.exit();
