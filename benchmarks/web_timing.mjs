// Usage: node web_timing.mjs FOLDER PROOF RUNS. Prints the CPU seconds of each run's check, as JSON.

import { readFileSync } from "node:fs";
import { argv, cpuUsage, stdout } from "node:process";
import { pathToFileURL } from "node:url";

const [folder, file, runs] = argv.slice(2);
const { verify } = await import(pathToFileURL(`${folder}/verify.mjs`));
const seconds = [];
for (let run = 0; run < Number(runs); run++) {
  let before;
  await verify(readFileSync(file), {}, (step) => {
    if (step === "checking") before ??= cpuUsage();
  });
  const { user, system } = cpuUsage(before);
  seconds.push((user + system) / 1e6);
}
stdout.write(JSON.stringify(seconds));
