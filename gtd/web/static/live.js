// Keeps the page current: the server says when the town has changed, and the page is fetched anew.

import { morph } from "./morph.js";

const main = document.getElementById("main");
const offline = document.getElementById("offline");
const SILENCE = 25_000;
// Ages and spend move without an event.
const USUAL_REFRESH = 60_000;
const CONVERSATION_REFRESH = 3000;
const timers = {};
let stream, heard, isFetching, isDue;

function after(name, delay, act) {
  clearTimeout(timers[name]);
  timers[name] = setTimeout(act, delay);
}

export async function refresh() {
  if (isFetching) return void (isDue = true);
  isFetching = true;
  const began = performance.now();
  const address = location.href;
  try {
    const response = await fetch(address, { signal: AbortSignal.timeout(SILENCE) });
    if (response.status === 401) return location.reload();
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (address === location.href) show(page);
  } catch {
    reconnect();
  }
  // A busy town must not keep the server at drawing pages.
  await new Promise((wake) => setTimeout(wake, Math.max(200, 2 * (performance.now() - began))));
  isFetching = false;
  if (isDue || (heard && heard !== main.dataset.stamp)) {
    isDue = heard = undefined;
    refresh();
  } else planRefresh();
}

function show(page) {
  // After an upgrade, these scripts may not fit the new page.
  if (page.getElementById("main").dataset.version !== main.dataset.version) return location.reload();
  const [focused, watched] = [document.activeElement, main.dataset.screen];
  document.title = page.title;
  for (const id of ["sections", "main"]) morph(document.getElementById(id), page.getElementById(id));
  // Moving an element takes the focus from it.
  if (focused !== document.activeElement && focused.isConnected) focused.focus();
  if (watched !== main.dataset.screen && !document.hidden) connect(false);
  document.dispatchEvent(new Event("redrawn"));
}

function planRefresh() {
  after("refresh", USUAL_REFRESH, () => document.hidden || refresh());
}

function reconnect() {
  stream?.close();
  if (document.hidden) return;
  // Leaving the page ends the stream too, and that is no loss.
  timers.offline ??= setTimeout(() => (offline.hidden = false), 500);
  after("connect", 1000, () => connect(true));
}

function connect(isAgain) {
  stream?.close();
  stream = new EventSource(`/live?screen=${encodeURIComponent(main.dataset.screen ?? "")}`);
  stream.onerror = async () => {
    reconnect();
    // Only a plain request tells a new secret from a lost connection.
    const response = await fetch("/static/main.js", { cache: "no-store" }).catch(() => null);
    if (response?.status === 401) location.reload();
  };
  after("connect", SILENCE, reconnect);
  stream.addEventListener("stamp", ({ data }) => {
    clearTimeout(timers.offline);
    delete timers.offline;
    offline.hidden = true;
    after("connect", SILENCE, reconnect);
    heard = JSON.parse(data);
    if (isAgain || (heard !== main.dataset.stamp && !isFetching)) refresh();
    isAgain = false;
  });
  stream.addEventListener("screen", ({ data }) => onOutput(JSON.parse(data)));
}

// An agent's page shows its screen. For its conversation, output only means that there may be more.
function onOutput(text) {
  const screen = document.getElementById("screen");
  if (screen) {
    const isAtEnd = screen.scrollHeight - screen.scrollTop - screen.clientHeight < 8;
    screen.textContent = text;
    if (isAtEnd) screen.scrollTop = screen.scrollHeight;
  } else {
    timers.output ??= setTimeout(() => {
      delete timers.output;
      refresh();
    }, CONVERSATION_REFRESH);
  }
}

// A browser has only six connections for all tabs of a site.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) {
    stream?.close();
    clearTimeout(timers.connect);
  } else connect(true);
});

const filters = document.getElementById("filters");
filters?.addEventListener("input", () => {
  const query = new URLSearchParams([...new FormData(filters)].filter(([, value]) => value));
  history.replaceState(null, "", `/work?${query}`);
  refresh();
});
filters?.addEventListener("submit", (event) => event.preventDefault());

if (!document.hidden) connect(false);
planRefresh();
