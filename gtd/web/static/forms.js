// Sends forms, each only once, and keeps what was typed until it has arrived.

import { comments, forgetComments } from "./diff.js";
import { refresh } from "./live.js";
import { FIELDS, isChanged } from "./morph.js";

const PATIENCE = 120_000;
// By form, what it sent without hearing back. Sent again, that has the same key.
const unanswered = new WeakMap();
const restored = new WeakSet();
let toastTimer;

function toast(text, isProblem = false) {
  const box = document.getElementById("toast");
  box.textContent = text;
  box.className = isProblem ? "bad" : "";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (box.textContent = ""), (isProblem ? 12_000 : 4000) + 30 * text.length);
}

const draftName = (field) => `draft ${field.form.getAttribute("id")} ${field.name}`;
const typedFields = (top) =>
  [...top.querySelectorAll(FIELDS)].filter((f) => f.form?.dataset.do && f.type !== "file");

function restoreDrafts() {
  for (const field of typedFields(document).filter((field) => !restored.has(field))) {
    restored.add(field);
    const draft = sessionStorage.getItem(draftName(field));
    if (draft === null) continue;
    field.value = draft;
    if (isChanged(field)) field.closest("details")?.setAttribute("open", "");
  }
}

function confirmed(question, label) {
  const dialog = document.getElementById("confirm");
  document.getElementById("confirm-text").textContent = question;
  dialog.querySelector("[value=yes]").textContent = label;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((answer) => (dialog.onclose = () => answer(dialog.returnValue === "yes")));
}

function contentOf(form, button) {
  const data = new FormData(form);
  if (button?.name) data.append(button.name, button.value);
  if ("onlyChanged" in form.dataset) {
    for (const field of typedFields(form)) if (!isChanged(field)) data.delete(field.name);
  }
  if ("takesComments" in form.dataset) {
    for (const [line, text] of Object.entries(comments())) data.append(`line-${line}`, text);
  }
  return data;
}

async function post(form, action, data) {
  const content = JSON.stringify([...data].map(([name, value]) => [name, value.name ?? value]));
  if (unanswered.get(form)?.content !== content) {
    unanswered.set(form, { content, key: crypto.getRandomValues(new Uint32Array(4)).join("-") });
  }
  try {
    const response = await fetch(`/do/${action}`, {
      method: "POST",
      body: data,
      headers: { "Idempotency-Key": unanswered.get(form).key },
      signal: AbortSignal.timeout(PATIENCE),
    });
    const text = await response.text();
    unanswered.delete(form);
    if (response.headers.get("Content-Type") === "application/json") return JSON.parse(text);
    return { error: response.status === 413 ? "That is too large. Send less at a time." : text };
  } catch {
    return { error: "The server did not answer, so this may not have arrived. Your text is kept." };
  }
}

// Landing an item gives its agent none of what was written for it.
function unsentWarning(action) {
  const note = document.querySelector("[data-takes-comments] textarea");
  const hasUnsent = note && (note.value.trim() || Object.keys(comments()).length);
  const isFinal = action === "land" || action === "approve";
  return hasUnsent && isFinal ? "You have written feedback that is not sent. Go on without it?" : "";
}

// True if another page is being opened.
async function send(form, button) {
  // All is read now: the page may change while the question is open.
  const { do: action, then } = form.dataset;
  const question = form.dataset.confirm ?? unsentWarning(action);
  const data = contentOf(form, button);
  if (question && !(await confirmed(question, button.textContent))) return false;
  const answer = await post(form, action, data);
  if (answer.error) {
    toast(answer.error, true);
  } else if (answer.preview) {
    const box = document.getElementById("preview");
    box.textContent = [answer.said, ...answer.preview].join("\n");
    box.hidden = false;
  } else {
    for (const field of typedFields(form)) sessionStorage.removeItem(draftName(field));
    form.reset();
    if ("takesComments" in form.dataset) forgetComments();
    if (answer.go || then || action === "send-back") {
      sessionStorage.setItem("said", answer.said);
      location.assign(answer.go || then || location.pathname);
      return true;
    }
    toast(answer.said);
  }
  refresh();
  return false;
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.do) return;
  event.preventDefault();
  if (form.hasAttribute("aria-busy")) return;
  form.setAttribute("aria-busy", "true");
  if (!(await send(form, event.submitter))) form.removeAttribute("aria-busy");
});

// The second half of a double click may hit a button that has only just come there.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form button")) event.preventDefault();
});

document.addEventListener("input", ({ target }) => {
  if (target.form?.dataset.do && target.type !== "file") {
    if (isChanged(target)) sessionStorage.setItem(draftName(target), target.value);
    else sessionStorage.removeItem(draftName(target));
  }
});

document.getElementById("toast").addEventListener("click", () => toast(""));
document.addEventListener("redrawn", restoreDrafts);
addEventListener("pageshow", (event) => event.persisted && location.reload());
restoreDrafts();
toast(sessionStorage.getItem("said") ?? "");
sessionStorage.removeItem("said");
