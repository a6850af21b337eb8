/** Building the page. Strings become text nodes, so no name or context is ever read as markup. */

export type Content = Node | string;

const QUOTATION = /(`(?:\\.|[^`\\])*`|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")/;

/** A new element with these properties and this content. */
export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: Partial<HTMLElementTagNameMap[Tag]>,
  ...content: Content[]
): HTMLElementTagNameMap[Tag] {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...content);
  return made;
}

/** The element of index.html with this id. */
export function byId<Found = HTMLElement>(id: string): Found {
  return document.getElementById(id) as Found;
}

export function paragraph(...content: Content[]): HTMLElement {
  return element("p", {}, ...content);
}

export function code(text: string): HTMLElement {
  return element("code", {}, text);
}

/** One of jst's sentences, with the names, words and contexts that it quotes set apart. */
export function marked(sentence: string): HTMLElement {
  const parts = sentence.split(QUOTATION).map((part, at) => {
    return at % 2 ? code(part.startsWith("`") ? part.slice(1, -1) : part) : part;
  });
  return element("span", { className: "marked" }, ...parts);
}

/** Terms, each with its description. */
export function terms(rows: [string, Content][]): HTMLElement {
  const pairs = rows.flatMap(([term, text]) => [element("dt", {}, term), element("dd", {}, text)]);
  return element("dl", {}, ...pairs);
}
