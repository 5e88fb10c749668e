// A key presses or enters the element whose data-key it is.

import { FIELDS } from "./morph.js";

const main = document.getElementById("main");
const useKeys = document.getElementById("use-keys");
// A key that was pressed twice must not land the item that comes next, unseen.
const SETTLE = 600;
const loaded = performance.now();

useKeys.checked = localStorage.getItem("keys") !== "off";
useKeys.onchange = () => localStorage.setItem("keys", useKeys.checked ? "on" : "off");
document.getElementById("show-keys").onclick = () => document.getElementById("keys").showModal();

document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (event.repeat && key === "Enter" && target.matches("button")) return event.preventDefault();
  if (event.repeat || event.isComposing || document.querySelector("dialog[open]")) return;
  if (target.matches(FIELDS)) {
    if (key === "Escape") (target.closest(".comment")?.previousSibling.firstChild ?? main).focus();
    if (key === "Enter" && (event.ctrlKey || event.metaKey)) {
      const { form } = target;
      event.preventDefault();
      // Elsewhere these keys only save a comment, so from one they do not send the item back yet.
      if (!form) document.querySelector("[data-takes-comments] textarea")?.focus();
      else form.requestSubmit(form.querySelector("[data-default]") ?? form.querySelector("button"));
    }
    return;
  }
  if (event.ctrlKey || event.metaKey || event.altKey || !useKeys.checked) return;
  const wanted = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (!wanted || (wanted.matches("form button") && performance.now() - loaded < SETTLE)) return;
  event.preventDefault();
  if (wanted.matches("a, button")) wanted.click();
  else wanted.focus();
});
