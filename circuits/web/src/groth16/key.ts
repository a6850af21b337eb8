/** gnark's verifying key, as jst stores it: a line of text, then compressed points. */

import { bn254 } from "@noble/curves/bn254.js";
import { bytesToNumberBE } from "@noble/curves/utils.js";

const { Fp, Fp2 } = bn254.fields;

export type G1 = typeof bn254.G1.Point.BASE;
export type G2 = typeof bn254.G2.Point.BASE;

/** The bytes of a coordinate or a scalar. */
export const WORD = 32;

/** A compressed point's two highest bits: no point, or which of the two y belongs to its x. */
const [INFINITY, LARGER] = [0b01n, 0b11n];
const X_BITS = 254;

export interface Key {
  alpha: G1;
  beta: G2;
  gamma: G2;
  delta: G2;
  /** For the constant one, each public value, and the challenge. */
  bases: G1[];
  /** The public values that the challenge is drawn from, counted from 1. */
  committed: number[];
  /** The Pedersen key: a generator, and it times −σ. */
  g: G2;
  gSigmaNeg: G2;
}

/** The key in a file whose digest the caller compares. */
export function readKey(file: Uint8Array): Key {
  const reader = new Reader(file.subarray(file.indexOf(0x0a) + 1));
  const [alpha, , beta, gamma] = [reader.g1(), reader.g1(), reader.g2(), reader.g2()];
  const [, delta] = [reader.g1(), reader.g2()];
  const bases = reader.list(() => reader.g1());
  const commitments = reader.list(() => reader.list(() => Number(reader.number(8))));
  const pedersen = reader.list(() => ({ g: reader.g2(), gSigmaNeg: reader.g2() }));
  if (commitments.length !== 1 || pedersen.length !== 1) throw new Error("not one commitment");
  return { alpha, beta, gamma, delta, bases, committed: commitments[0], ...pedersen[0] };
}

class Reader {
  constructor(private rest: Uint8Array) {}

  number(length: number): bigint {
    if (length > this.rest.length) throw new Error("it is cut short");
    const bytes = this.rest.subarray(0, length);
    this.rest = this.rest.subarray(length);
    return bytesToNumberBE(bytes);
  }

  list<T>(read: () => T): T[] {
    const [length, found] = [Number(this.number(4)), [] as T[]];
    while (found.length < length) found.push(read());
    return found;
  }

  g1(): G1 {
    const { Point } = bn254.G1;
    const [flag, x] = this.flagged();
    if (flag === INFINITY) return Point.ZERO;
    const y = Fp.sqrt(Fp.add(Fp.pow(x, 3n), Point.CURVE().b));
    return Point.fromAffine({ x, y: isLarger(y) === (flag === LARGER) ? y : Fp.neg(y) });
  }

  g2(): G2 {
    const { Point } = bn254.G2;
    const [flag, c1] = this.flagged();
    const x = { c1, c0: this.number(WORD) };
    const y = Fp2.sqrt(Fp2.add(Fp2.pow(x, 3n), Point.CURVE().b));
    const larger = isLarger(y.c1 === 0n ? y.c0 : y.c1);
    return Point.fromAffine({ x, y: larger === (flag === LARGER) ? y : Fp2.neg(y) });
  }

  private flagged(): [bigint, bigint] {
    const word = this.number(WORD);
    return [word >> BigInt(X_BITS), BigInt.asUintN(X_BITS, word)];
  }
}

function isLarger(y: bigint): boolean {
  return y > Fp.neg(y);
}
