/** What a proof system gives the verifier. */

/** Checks proofs of one slice. */
export interface SliceVerifier {
  /** The SHA-256 of the key that it was opened with. */
  key: string;
  securityBits: number;
  /** Why an untrusted proof is not valid, or null if it is. */
  fault(proof: Uint8Array, publics: bigint[]): string | null;
}

export interface Backend {
  /** The bytes of a proof's text, or null unless it is spelled as jst spells it. */
  parseProof(text: string): Uint8Array | null;
  /** The verifier for a key file of the circuit with this digest. */
  open(key: Uint8Array, circuit: string): SliceVerifier | Promise<SliceVerifier>;
}
