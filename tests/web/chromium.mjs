// Finds Chromium and opens it. Run by itself, it prints the path, or fails if there is none.

import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { delimiter, join } from "node:path";
import process from "node:process";
import { fileURLToPath } from "node:url";

const { chromium } = createRequire(new URL("../tools/", import.meta.url))("playwright-core");

const NAMES = ["chromium", "chromium-browser", "google-chrome"];
const QUIET = ["gpu", "quic", "background-networking", "component-update", "sync"];

const onPath = process.env.PATH.split(delimiter).flatMap((at) => NAMES.map((x) => join(at, x)));
const path = process.env.JST_CHROMIUM || [...onPath, chromium.executablePath()].find(existsSync);

export function launch() {
  return chromium.launch({
    executablePath: path,
    chromiumSandbox: process.getuid?.() !== 0,
    args: QUIET.map((feature) => `--disable-${feature}`),
  });
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  console.log(path ?? "There is no Chromium on the PATH, and JST_CHROMIUM is not set.");
  process.exitCode = path ? 0 : 1;
}
