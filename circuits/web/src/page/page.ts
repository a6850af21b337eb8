/** The page: takes a file, has the worker verify it, and shows the answer. */

import type { Circuit } from "../circuit.ts";
import { visible } from "../text.ts";
import { byId, code, type Content, element, paragraph } from "./dom.ts";
import { aboutCircuit, aboutProof, REFUSALS, type Verdict, verdictOn } from "./explain.ts";
import { addFields, type Wishes } from "./form.ts";
import type { Answer, Message, Request } from "./messages.ts";

const form = byId<HTMLFormElement>("form");
const chooser = byId<HTMLInputElement>("file");

/** Replaces whatever was said before, so that no old answer stands beside a new file. */
function show([tone, headline, advice]: Verdict, ...more: Content[]): void {
  const verdict = byId("verdict");
  verdict.className = tone;
  verdict.replaceChildren(element("h2", {}, headline), ...more, advice && paragraph(advice));
  byId("details").replaceChildren();
}

function showAnswer(circuit: Circuit, file: File, wishes: Wishes, answer: Answer): void {
  const name = paragraph(code(visible(file.name)));
  if (answer.type === "progress") {
    const count = circuit.slices.length;
    const step = answer.step === "loading" ? "Loading the key" : "Checking the proof";
    const slice = count > 1 ? ` (slice ${answer.slice + 1} of ${count})` : "";
    show(["", `${step}${slice}…`, ""], name, element("progress", { ariaLabel: step }));
    return;
  }
  if (answer.type === "refused") {
    show(REFUSALS[answer.kind], name, paragraph(answer.message));
  } else {
    show(verdictOn(answer.result, wishes), name);
    byId("details").replaceChildren(...aboutProof(circuit, answer.result, wishes));
  }
  byId("verdict").scrollIntoView({ block: "nearest" });
}

function takeProofs(worker: Worker, circuit: Circuit): void {
  const readFields = addFields(circuit, byId("expected"));
  let [latest, file] = [0, undefined as File | undefined];

  function check(chosen: File | undefined): void {
    if (!chosen) return;
    const [number, wishes] = [++latest, readFields()];
    file = chosen;
    byId("again").hidden = !byId("expected").hasChildNodes();
    worker.onmessage = ({ data }: MessageEvent<Answer & { number: number }>) => {
      if (data.number === latest) showAnswer(circuit, chosen, wishes, data);
    };
    worker.postMessage({ number, file, expected: wishes.expected } satisfies Request);
    show(["", "Reading the file…", ""]);
  }

  // Emptied first, or choosing a file again after it has changed would go unnoticed.
  chooser.onclick = () => (chooser.value = "");
  chooser.onchange = () => check(chooser.files?.[0]);
  form.onsubmit = (event) => {
    event.preventDefault();
    check(file);
  };
  byId("expected").oninput = () => {
    latest++;
    if (file)
      show(["", "Not checked yet", "Press Enter to check the proof with what you entered."]);
  };
  takeDrops((files) => {
    if (files.length === 1) {
      chooser.files = files;
      check(files[0]);
      return;
    }
    [chooser.value, file] = ["", undefined];
    latest++;
    show(["doubt", "One proof at a time, please", "None of these files was checked."]);
  });
  byId("circuit").replaceChildren(...aboutCircuit(circuit));
  form.hidden = false;
}

function takeDrops(take: (files: FileList) => void): void {
  const mark = (dragging: boolean) => document.body.classList.toggle("dragging", dragging);
  document.ondragleave = () => void mark(false);
  document.ondragover = (event) => {
    if (mark(event.dataTransfer?.types.includes("Files") ?? false)) event.preventDefault();
  };
  document.ondrop = (event) => {
    mark(false);
    if (!event.dataTransfer?.files.length) return;
    event.preventDefault();
    take(event.dataTransfer.files);
  };
}

function start(): void {
  const worker = new Worker("worker.js");
  const fail = (message: string) => show(REFUSALS.folder, paragraph(message));
  worker.onerror = () => fail("Cannot run worker.js.");
  worker.onmessage = ({ data }: MessageEvent<Message>) => {
    if (data.type === "ready") takeProofs(worker, data.circuit);
    if (data.type === "broken")
      fail(`Cannot load verify.mjs. Is it served as JavaScript? ${data.message}`);
  };
}

if (location.protocol === "file:") {
  show(
    ["doubt", "This page needs a web server", "Then open http://127.0.0.1:8000 in your browser."],
    paragraph("Browsers do not let a page that was opened as a file read the files beside it."),
    paragraph("Put the folder on any web host, or run this command in it:"),
    paragraph(code("python3 -m http.server 8000 --bind 127.0.0.1")),
  );
} else {
  start();
}
