/** The fields in which the reader says which context and digests the proof must state. */

import type { Circuit, Section } from "../circuit.ts";
import type { Expected } from "../expected.ts";
import { element } from "./dom.ts";

/** What the reader has filled in, and the hashed sections that were left blank. */
export interface Wishes {
  expected: Expected;
  unchecked: Section[];
}

/** Put the circuit's fields into `parent`, and return a function that reads them. */
export function addFields(circuit: Circuit, parent: HTMLElement): () => Wishes {
  function field(title: string, hint: string): HTMLInputElement {
    const input = element("input", { type: "text", spellcheck: false, autocapitalize: "off" });
    parent.append(element("label", {}, title, element("small", {}, hint), input));
    return input;
  }

  const context = circuit.bindsContext
    ? field("Expected context", "The nonce, address or request id that you gave the prover.")
    : null;
  const digests = circuit.sections
    .filter((section) => section.visibility === "hashed")
    .map((section) => ({
      section,
      input: field(`Expected digest of the ${section.title}`, "If one was published beforehand."),
    }));

  return () => {
    const filled = digests.filter(({ input }) => input.value.trim());
    const digest = (role: string) => {
      const given = filled.filter(({ section }) => section.role === role);
      if (given[0]?.section.name === null) return given[0].input.value;
      return Object.fromEntries(given.map(({ section, input }) => [section.names[0], input.value]));
    };
    const expected = {
      ...(context?.value ? { context: context.value } : { anyContext: true }),
      inputDigest: digest("inputs"),
      outputDigest: digest("outputs"),
      weightDigest: digest("weights"),
    };
    const unchecked = digests.filter((each) => !filled.includes(each)).map((each) => each.section);
    return { expected, unchecked };
  };
}
