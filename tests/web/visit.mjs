// Usage: node visit.mjs VISITS. Uses pages as a reader would, and prints what each step showed.
// A visit has a URL, a viewport and steps, each of them an action and its arguments.
// With `pictures`, the start of a path, each step leaves a screenshot.

import { readFileSync } from "node:fs";
import { argv } from "node:process";

import { launch } from "./chromium.mjs";

const settled = (page) => page.waitForSelector("#verdict[class]:not([class=''])");

const ACTIONS = {
  ready: (page) => page.waitForSelector("#file"),
  settled,
  fill: (page, label, text) => page.getByLabel(label).fill(text),

  async choose(page, path) {
    await page.setInputFiles("#file", path);
    await settled(page);
  },

  async drop(page, ...paths) {
    const texts = paths.map((path) => readFileSync(path, "utf8"));
    const dataTransfer = await page.evaluateHandle((texts) => {
      const transfer = new DataTransfer();
      for (const text of texts) transfer.items.add(new File([text], "<img src=x>.json"));
      return transfer;
    }, texts);
    await page.dispatchEvent("main", "drop", { dataTransfer });
    await settled(page);
  },

  async keys(page, ...keys) {
    for (const key of keys) await page.keyboard.press(key);
  },

  async chooseByKeyboard(page, path) {
    const [chooser] = await Promise.all([
      page.waitForEvent("filechooser"),
      page.keyboard.press("Space"),
    ]);
    await chooser.setFiles(path);
    await settled(page);
  },
};

function look() {
  const root = document.documentElement;
  return {
    headline: document.querySelector("#verdict h2")?.textContent,
    text: document.querySelector("main").textContent,
    tags: [...new Set(Array.from(document.querySelectorAll("main *"), (x) => x.localName))],
    fits: root.scrollWidth <= root.clientWidth,
  };
}

async function visit(browser, { url, viewport, steps, pictures }) {
  const context = await browser.newContext({ viewport });
  const page = await context.newPage();
  page.setDefaultTimeout(60_000);
  const seen = { looks: [], requests: [], ownRequests: [], errors: [], workers: [] };
  context.on("request", (request) => seen.requests.push(request.url()));
  page.on("worker", (worker) => seen.workers.push(worker.url()));
  page.on("pageerror", (error) => seen.errors.push(String(error)));
  page.on("console", (entry) => entry.type() === "error" && seen.errors.push(entry.text()));
  page.on("filechooser", () => {}); // Listening starts slowly, and would miss the key press.
  await page.goto(url);
  for (const [action, ...words] of steps) {
    await ACTIONS[action](page, ...words);
    seen.looks.push(await page.evaluate(look));
    const path = `${pictures}-${seen.looks.length}.png`;
    if (pictures) await page.screenshot({ path, fullPage: true });
  }
  const names = () => performance.getEntriesByType("resource").map((entry) => entry.name);
  seen.ownRequests = await page.evaluate(names);
  await context.close();
  return seen;
}

const [browser, results] = [await launch(), {}];
try {
  for (const [name, each] of Object.entries(JSON.parse(readFileSync(argv[2], "utf8")))) {
    results[name] = await visit(browser, each);
  }
} finally {
  await browser.close();
}
console.log(JSON.stringify(results));
