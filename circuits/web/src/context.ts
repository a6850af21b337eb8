/** A context: text that ties a proof to one request. `jst/circuit/layout.py` defines it. */

import { bytesToNumberBE } from "@noble/curves/utils.js";
import { sha256 } from "@noble/hashes/sha2.js";
import { hexToBytes, utf8ToBytes } from "@noble/hashes/utils.js";

import { type Kind, Refusal } from "./refusal.ts";
import { cut } from "./tensor.ts";

const [CONTEXT_BITS, MOST_CHARACTERS] = [248, 4096];
const BYTES = /^0x([0-9a-fA-F]{2})+$/;

/** A context as proofs show it. Anything that is no context gets a refusal of that `kind`. */
export function normalContext(text: unknown, kind: Kind): string {
  if (typeof text !== "string" || !text || Array.from(text).length > MOST_CHARACTERS) {
    throw new Refusal(kind, "A context must be a text of 1 to 4,096 characters.");
  }
  if (/\p{Cs}/u.test(text)) throw new Refusal(kind, "The context is not valid Unicode.");
  return BYTES.test(text) ? text.toLowerCase() : text;
}

/** The first 248 bits of its SHA-256 in `count` field elements, the highest first. */
export function contextElements(text: string, count: number): bigint[] {
  const message = BYTES.test(text) ? hexToBytes(`01${text.slice(2)}`) : utf8ToBytes(`\0${text}`);
  const number = bytesToNumberBE(sha256(message).subarray(0, CONTEXT_BITS / 8));
  return cut([number], count, CONTEXT_BITS / count).reverse();
}
