/** Groth16 on BN254, with the Pedersen commitment from which gnark draws a challenge. */

import { pippenger } from "@noble/curves/abstract/curve.js";
import { bn254 } from "@noble/curves/bn254.js";
import { bytesToNumberBE, numberToBytesBE } from "@noble/curves/utils.js";
import { sha256 } from "@noble/hashes/sha2.js";
import { keccak_256 } from "@noble/hashes/sha3.js";
import { bytesToHex, hexToBytes } from "@noble/hashes/utils.js";

import type { Backend } from "../backend.ts";
import { type G1, type G2, type Key, readKey, WORD } from "./key.ts";

const { Fp, Fp12, Fr } = bn254.fields;

/** The usual estimate for BN254's pairing. It assumes an honest setup. */
const SECURITY_BITS = 100;
const COORDINATES = 12;
const SPELLING = new RegExp(`^0x[0-9a-f]{${2 * WORD * COORDINATES}}$`);

interface Proof {
  a: G1;
  b: G2;
  c: G1;
  commitment: G1;
  opening: G1;
}

export const groth16: Backend = {
  parseProof: (text) => (SPELLING.test(text) ? hexToBytes(text.slice(2)) : null),

  open(file) {
    const key = readKey(file);
    return {
      key: bytesToHex(sha256(file)),
      securityBits: SECURITY_BITS,
      fault(bytes, publics) {
        const proof = readProof(bytes);
        if (typeof proof === "string") return proof;
        return holds(key, proof, publics) ? null : "the pairing check fails";
      },
    };
  },
};

/** The points in untrusted bytes, in the EVM's order, or why they are none. */
function readProof(bytes: Uint8Array): Proof | string {
  const words = Array.from({ length: COORDINATES }, (_, i) =>
    bytesToNumberBE(bytes.subarray(i * WORD, (i + 1) * WORD)),
  );
  if (words.some((word) => word >= Fp.ORDER))
    return "a coordinate is not below the field's modulus";
  const g1 = (at: number) => checked(bn254.G1.Point.fromAffine({ x: words[at], y: words[at + 1] }));
  const [x, y] = [2, 4].map((at) => ({ c1: words[at], c0: words[at + 1] }));
  try {
    const b = checked(bn254.G2.Point.fromAffine({ x, y }));
    return { a: g1(0), b, c: g1(6), commitment: g1(8), opening: g1(10) };
  } catch {
    return "a point is at infinity, off the curve or outside the subgroup";
  }
}

function checked<Point extends G1 | G2>(point: Point): Point {
  if (point.is0()) throw new Error("at infinity");
  point.assertValidity();
  return point;
}

function holds(key: Key, proof: Proof, publics: bigint[]): boolean {
  const { x, y } = proof.commitment.toAffine();
  const hash = keccak_256.create();
  for (const word of [x, y, ...key.committed.map((place) => publics[place - 1])]) {
    hash.update(numberToBytesBE(word, WORD));
  }
  const challenge = Fr.create(bytesToNumberBE(hash.digest()));
  const sum = pippenger(bn254.G1.Point, key.bases, [1n, ...publics, challenge]);
  return (
    pairsToOne([
      { g1: proof.commitment, g2: key.gSigmaNeg },
      { g1: proof.opening, g2: key.g },
    ]) &&
    pairsToOne([
      { g1: proof.a.negate(), g2: proof.b },
      { g1: key.alpha, g2: key.beta },
      { g1: sum.add(proof.commitment), g2: key.gamma },
      { g1: proof.c, g2: key.delta },
    ])
  );
}

/** A point at infinity pairs to one, but the library refuses it. */
function pairsToOne(pairs: { g1: G1; g2: G2 }[]): boolean {
  return Fp12.eql(bn254.pairingBatch(pairs.filter(({ g1 }) => !g1.is0())), Fp12.ONE);
}
