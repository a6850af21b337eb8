// Usage: node web_timing.mjs FOLDER PROOF RUNS. Prints the CPU seconds of each step, as JSON.

import { readFileSync } from "node:fs";
import { argv, cpuUsage, stdout } from "node:process";
import { pathToFileURL } from "node:url";

const [folder, file, runs] = argv.slice(2);
const { verify } = await import(pathToFileURL(`${folder}/verify.mjs`));
const seconds = [];
for (let run = 0; run <= Number(runs); run++) {
  const before = cpuUsage();
  await verify(readFileSync(file));
  const { user, system } = cpuUsage(run ? before : undefined);
  seconds.push((user + system) / 1e6);
}
stdout.write(JSON.stringify({ first: seconds[0], later: seconds.slice(1) }));
