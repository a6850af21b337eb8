/** Reading the files that lie beside verify.mjs, in a browser or in Node.js. */

import { Refusal } from "./refusal.ts";

/** The bytes of one of the folder's files. */
export async function readBeside(name: string): Promise<Uint8Array<ArrayBuffer>> {
  const url = new URL(name, import.meta.url);
  try {
    return url.protocol === "file:" ? await readLocal(url) : await download(url);
  } catch (error) {
    throw new Refusal("folder", `Cannot load ${name}: ${String(error)}`);
  }
}

async function download(url: URL): Promise<Uint8Array<ArrayBuffer>> {
  const response = await fetch(url, { cache: "no-cache" });
  if (!response.ok) throw new Error(`the server answers ${response.status}`);
  return new Uint8Array(await response.arrayBuffer());
}

async function readLocal(url: URL): Promise<Uint8Array<ArrayBuffer>> {
  const module = "node:fs/promises"; // In a variable, so that bundlers for browsers leave it alone.
  const files = (await import(module)) as { readFile(url: URL): Promise<Uint8Array<ArrayBuffer>> };
  return files.readFile(url);
}

/** A function that keeps the first result of `load`. A failure is not kept, so it is tried again. */
export function once<T>(load: () => Promise<T>): () => Promise<T> {
  let kept: Promise<T> | undefined;
  return () =>
    (kept ??= load().catch((error: unknown) => {
      kept = undefined;
      throw error;
    }));
}
