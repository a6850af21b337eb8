/** What the page and its worker say to each other. */

import type { Circuit } from "../circuit.ts";
import type { Expected } from "../expected.ts";
import type { Kind } from "../refusal.ts";
import type { Progress } from "../slices.ts";
import type { Verified } from "../verify.ts";

/** Requests are numbered, since only the answer to the latest may be shown. */
export interface Request {
  number: number;
  file: File;
  expected: Expected;
}

export type Answer =
  | { type: "progress"; step: Parameters<Progress>[0]; slice: number }
  | { type: "verified"; result: Verified }
  | { type: "refused"; kind: Kind; message: string };

export type Message =
  | { type: "ready"; circuit: Circuit }
  | { type: "broken"; message: string }
  | (Answer & { number: number });
