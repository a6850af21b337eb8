/** JSON without the losses of JSON.parse: large integers stay exact, and no key may occur twice. */

import { type Node, type ParseError, parseTree } from "jsonc-parser";

export type Fields = Record<string, unknown>;

/** The value of a JSON text, with bigints beyond 2^53. Throws if the text is none. */
export function parseJson(text: string): unknown {
  const errors: ParseError[] = [];
  const tree = parseTree(text, errors, { disallowComments: true });
  if (!tree || errors.length) throw new SyntaxError("not JSON");
  return valueOf(tree, text);
}

function valueOf(node: Node, text: string): unknown {
  const values = (node.children ?? []).map((child) => valueOf(child, text));
  if (node.type === "array" || node.type === "property") return values;
  if (node.type === "object") {
    const fields = Object.fromEntries(values as [string, unknown][]);
    if (Object.keys(fields).length < values.length) throw new SyntaxError("a key occurs twice");
    return fields;
  }
  const source = text.slice(node.offset, node.offset + node.length);
  return /^-?\d+$/.test(source) ? plainInteger(BigInt(source)) : node.value;
}

/** A number wherever that is exact. */
export function plainInteger(integer: bigint): number | bigint {
  return Number.isSafeInteger(Number(integer)) ? Number(integer) : integer;
}

export function isFields(value: unknown): value is Fields {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** Whether two values are the same JSON. If `found` is `rounded`, a bigint equals its nearest number. */
export function same(found: unknown, wanted: unknown, rounded: boolean): boolean {
  if (Array.isArray(wanted)) {
    const fits = Array.isArray(found) && found.length === wanted.length;
    return fits && wanted.every((each, at) => same(found[at], each, rounded));
  }
  if (isFields(wanted)) return isFields(found) && !differences(found, wanted, rounded).length;
  if (!isNumber(found) || !isNumber(wanted)) return found === wanted;
  return found == (rounded && typeof found === "number" ? Number(wanted) : wanted);
}

/** The keys under which two objects differ. */
export function differences(found: Fields, wanted: Fields, rounded: boolean): string[] {
  const agree = (key: string) =>
    Object.hasOwn(found, key) &&
    Object.hasOwn(wanted, key) &&
    same(found[key], wanted[key], rounded);
  const keys = [...new Set([...Object.keys(found), ...Object.keys(wanted)])].sort();
  return keys.filter((key) => !agree(key));
}

/** The fields, on which JSON.stringify then works too: it writes each bigint as a string. */
export function stringifiable<T extends object>(fields: T): T {
  const digits = (_: string, value: unknown) => (typeof value === "bigint" ? String(value) : value);
  const toJSON = (): unknown => JSON.parse(JSON.stringify({ ...fields }, digits));
  return Object.defineProperty(fields, "toJSON", { value: toJSON });
}

function isNumber(value: unknown): value is number | bigint {
  return typeof value === "number" || typeof value === "bigint";
}
