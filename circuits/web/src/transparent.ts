/** The transparent backend: the Rust verifier in `../wasm`, with an instance for each slice. */

import { bytesToHex, utf8ToBytes } from "@noble/hashes/utils.js";

import type { Backend, SliceVerifier } from "./backend.ts";
import { once, readBeside } from "./folder.ts";

/** An address in the instance's memory. */
type Pointer = number;

interface Exports {
  memory: WebAssembly.Memory;
  allocate(length: number): Pointer;
  open(system: Pointer): Pointer;
  security_bits(system: Pointer): number;
  verify(system: Pointer, label: Pointer, publics: Pointer, proof: Pointer): number;
}

const compiled = once(async () => WebAssembly.compile(await readBeside("verifier.wasm")));

export const transparent: Backend = { parseProof, open };

function parseProof(text: string): Uint8Array | null {
  try {
    const binary = atob(text);
    const bytes = new Uint8Array(binary.length);
    for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
    return btoa(binary) === text ? bytes : null;
  } catch {
    return null;
  }
}

async function open(key: Uint8Array, circuit: string): Promise<SliceVerifier> {
  let replied = new Uint8Array();
  const repliedText = () => new TextDecoder().decode(replied);
  // Addresses arrive as signed numbers, and `>>> 0` reads them as unsigned.
  const reply = (start: Pointer, length: number) => {
    replied = new Uint8Array(rust.memory.buffer, start >>> 0, length).slice();
  };
  const instance = await WebAssembly.instantiate(await compiled(), { jst: { reply } });
  const rust = instance.exports as unknown as Exports;

  function give(bytes: Uint8Array): Pointer {
    const buffer = rust.allocate(bytes.length);
    const start = new DataView(rust.memory.buffer).getUint32(buffer >>> 0, true);
    new Uint8Array(rust.memory.buffer).set(bytes, start);
    return buffer;
  }

  const system = rust.open(give(key));
  if (!system) throw new Error(repliedText());
  return {
    key: bytesToHex(replied),
    securityBits: rust.security_bits(system),
    fault(proof, publics) {
      const words = new Uint8Array(BigUint64Array.from(publics).buffer);
      const valid = rust.verify(system, give(utf8ToBytes(circuit)), give(words), give(proof));
      return valid === 1 ? null : repliedText();
    },
  };
}
