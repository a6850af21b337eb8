/** Verifies away from the page's thread, so that the page stays responsive. */

import type * as Verifier from "../verify.ts";
import type { Answer, Message, Request } from "./messages.ts";

const MODULE = "./verify.mjs";

const send: (message: Message) => void = postMessage.bind(self);

async function check({ verify, Refusal }: typeof Verifier, request: Request): Promise<void> {
  const answer = (content: Answer) => send({ ...content, number: request.number });
  try {
    const result = await verify(request.file, request.expected, (step, slice) =>
      answer({ type: "progress", step, slice }),
    );
    answer({ type: "verified", result });
  } catch (error) {
    const { kind, message } =
      error instanceof Refusal ? error : new Refusal("folder", String(error));
    answer({ type: "refused", kind, message });
  }
}

import(MODULE).then(
  (verifier: typeof Verifier) => {
    onmessage = (event: MessageEvent<Request>) => check(verifier, event.data);
    send({ type: "ready", circuit: verifier.circuit });
  },
  (error: unknown) => send({ type: "broken", message: String(error) }),
);
