// Usage: node judge.mjs node|chromium BASE JOBS. Prints what verify.mjs answers to each job.
// A job names a folder and a proof file under the URL BASE, and says what is expected of it.

import { readFileSync } from "node:fs";
import { argv } from "node:process";

const [engine, base, file] = argv.slice(2);

/** It runs in either engine, so it uses nothing from outside itself. */
async function judge({ base, jobs }) {
  const read = async (url) =>
    url.protocol === "file:"
      ? (await import("node:fs/promises")).readFile(url)
      : (await fetch(url)).arrayBuffer();
  const answers = [];
  for (const { folder, proof, expected, parsed } of jobs) {
    const { verify } = await import(new URL(`${folder}/verify.mjs`, base));
    const bytes = await read(new URL(proof, base));
    const given = parsed ? JSON.parse(new TextDecoder().decode(bytes)) : bytes;
    const refused = ({ kind, message }) => ({ valid: false, kind, message });
    answers.push(await verify(given, expected).catch(refused));
  }
  const exact = (_, value) => (typeof value === "bigint" ? { bigint: String(value) } : value);
  JSON.stringify(answers); // Callers do this too, and it must not trip over a bigint.
  return JSON.stringify(
    answers.map((answer) => ({ ...answer })),
    exact,
  );
}

const work = { base, jobs: JSON.parse(readFileSync(file, "utf8")) };
if (engine === "node") {
  console.log(await judge(work));
} else {
  const browser = await (await import("./chromium.mjs")).launch();
  const page = await browser.newPage();
  await page.goto(base);
  console.log(await page.evaluate(judge, work).finally(() => browser.close()));
}
