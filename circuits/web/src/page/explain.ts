/** The page's words: for which circuit it is, what a proof proves, and what it does not. */

import type { Circuit, Section } from "../circuit.ts";
import type { Kind } from "../refusal.ts";
import type { Plain } from "../tensor.ts";
import { listed, quoted, visible } from "../text.ts";
import type { Verified } from "../verify.ts";
import { code, type Content, element, marked, paragraph, terms } from "./dom.ts";
import type { Wishes } from "./form.ts";

/** A colour, a headline, and what to make of it. */
export type Verdict = [tone: "good" | "doubt" | "bad" | "", headline: string, advice: string];

export const REFUSALS: Record<Kind, Verdict> = {
  invalid: ["bad", "This proof is false", "Do not rely on what it states."],
  mismatch: [
    "bad",
    "This is not the proof that you expect",
    "It holds for something else. Check what you entered, or ask for a new proof.",
  ],
  circuit: [
    "doubt",
    "This proof is for another circuit",
    "This page cannot tell whether it is true. Ask for the page of its circuit and keys.",
  ],
  file: [
    "doubt",
    "This file is not a usable proof",
    "Nothing was proved. Choose the file that “jst prove” wrote, whole and unchanged.",
  ],
  usage: ["doubt", "Please check what you entered", "The proof was not checked."],
  folder: [
    "doubt",
    "The check could not run",
    "This says nothing about the proof. Reload the page, or tell whoever published it.",
  ],
};

const SYSTEMS = {
  groth16: "Groth16, which trusts the setup that made its keys",
  transparent: "Transparent, with no setup to trust",
};
const LISTED_VALUES = 2000;

/** The circuit, and what any of its proofs would state. */
export function aboutCircuit(circuit: Circuit): Content[] {
  const { slices } = circuit;
  const keys = slices.map((slice) => slice.key).join("\n");
  return [
    element("h2", {}, "The circuit that this page checks"),
    paragraph("A circuit is one model, with a choice of what its proofs show."),
    terms([
      ["Its proofs state", marked(circuit.statement)],
      ["Digest, to compare with the one that its owner published", code(circuit.digest)],
      ["Proof system", SYSTEMS[circuit.backend]],
      [slices.length > 1 ? `Keys of its ${slices.length} slices` : "Key", code(keys)],
    ]),
  ];
}

/** A valid proof is shown as good only if its context and given digests are the reader's own. */
export function verdictOn(result: Verified, { expected, unchecked }: Wishes): Verdict {
  const open = [
    ...(result.context !== null && !expected.context ? ["its context"] : []),
    ...unchecked.filter(isGiven).map((section) => `the digest of its ${section.title}`),
  ];
  if (!open.length) return ["good", "This proof is valid", ""];
  const advice = `Not compared: ${listed(open)}. Enter what you expect above, and check again.`;
  return ["doubt", "This proof is valid, but may not be the one that you need", advice];
}

/** What a valid proof proves, and what it does not. */
export function aboutProof(circuit: Circuit, result: Verified, wishes: Wishes): Content[] {
  const limits = limitsOf(circuit, result, wishes).map((text) => element("li", {}, text));
  return [
    element("h2", {}, "What it proves"),
    element("p", { className: "statement" }, marked(result.statement)),
    element("details", {}, element("summary", {}, "Exact values"), terms(rows(circuit, result))),
    element("h2", {}, "What it does not prove"),
    element("ul", {}, ...limits),
  ];
}

function limitsOf(circuit: Circuit, result: Verified, { expected, unchecked }: Wishes): string[] {
  const hidden = circuit.sections
    .filter((each) => each.role === "inputs" && each.visibility === "private")
    .flatMap((each) => each.names.map((name) => quoted(name, "'")));
  const hides = (role: string) =>
    circuit.sections.every((each) => each.role !== role || each.visibility === "private");
  return [
    hidden.length > 0 &&
      `Which input was used as ${listed(hidden)}. That is private, so the prover was free to pick any that gives this result.`,
    !hides("inputs") && "That the input is truthful, or whose it is.",
    hides("outputs") && hides("revealed") && "What the result was.",
    ...unchecked
      .filter(isGiven)
      .map(
        (each) => `That the prover used the ${each.title} that you mean: no digest was compared.`,
      ),
    result.context === null && "Who made it, when, or for whom. Anyone can pass on a copy.",
    result.context !== null &&
      !expected.context &&
      "That it answers your request: its context was not compared with yours.",
    "That the model is accurate or fair. It is about the model's integer form, which can differ slightly from the original.",
    circuit.backend === "groth16" &&
      "That the setup was honest. Whoever made the keys can forge proofs, unless they destroyed its secret.",
  ].filter((text) => text !== false);
}

function rows(circuit: Circuit, result: Verified): [string, Content][] {
  const facts = circuit.sections.find((section) => section.role === "revealed")?.names ?? [];
  const { inputs = {}, outputs = {}, digests = {}, context } = result;
  const row = (term: string, text: string): [string, Content] => [term, code(text)];
  return [
    ...(context === null ? [] : [row("Context", visible(context))]),
    ...Object.entries(inputs).map(([name, x]) =>
      row(`Input ${quoted(name)}`, all(x.rescaled_input)),
    ),
    ...Object.entries(outputs).map(([name, x]) =>
      row(`Output ${quoted(name)}`, all(x.rescaled_output)),
    ),
    ...facts.map((name, at) => row(`Fact ${quoted(name)}`, all(result.revealed[at]))),
    ...circuit.sections
      .filter((section) => section.visibility === "hashed")
      .map((section) => row(`Digest of the ${section.title}`, digests[section.key])),
    row("Security", `${result.security_bits} bits`),
  ];
}

function all(values: Plain[]): string {
  const word = (x: Plain) => (typeof x === "string" ? quoted(x, '"') : String(x ?? "none"));
  const rest = values.length > LISTED_VALUES ? `, … (${values.length} values)` : "";
  return values.slice(0, LISTED_VALUES).map(word).join(", ") + rest;
}

/** Whether the prover chose it, where an output follows from the rest. */
function isGiven(section: Section): boolean {
  return section.role !== "outputs";
}
