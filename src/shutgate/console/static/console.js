// What every page does.
"use strict";

const POLL_MS = 2000;
const REFRESH_MS = 15000;
const title = document.title;
// Countdowns go by the store's clock, whatever this device's says.
let skewSeconds = Number(document.body.dataset.now) - Date.now() / 1000;

// The page's half of the session's key goes with every request: in a form as a field, and otherwise as a header.
document.addEventListener("formdata", (event) => {
  if (event.target.method === "post") event.formData.set("console_key", localStorage.consoleKey);
}, true);

function send(url, accept, options) {
  return fetch(url, { headers: { accept, ...privateHeaders() }, signal: AbortSignal.timeout(15000), ...options });
}

async function ask(url, options) {
  const response = await send(url, "application/json", options);
  const body = await response.json();
  if (!response.ok) throw Object.assign(new Error(body.error.message ?? body.error), { status: response.status });
  return body;
}

async function fetchPage(url) {
  const response = await send(url, "*/*");
  if (!response.ok) throw new Error(response.statusText);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

// A failed turn is left to the state in the corner to report.
function repeat(milliseconds, work) {
  setTimeout(() => work().catch(() => {}).then(() => repeat(milliseconds, work)), milliseconds);
}

function toast(text) {
  const box = document.getElementById("toast");
  box.textContent = text;
  clearTimeout(toast.timer);
  toast.timer = setTimeout(() => box.replaceChildren(), 8000);
}

function timeLeft(seconds) {
  const [d, h, m, s] = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  return seconds <= 0 ? "Ended" : `${d ? `${d}d ${h}h` : h ? `${h}h ${m}m` : m ? `${m}m ${s}s` : `${s}s`} left`;
}

function tick() {
  for (const time of document.querySelectorAll("[data-until]")) {
    time.textContent = timeLeft(time.dataset.until - Date.now() / 1000 - skewSeconds);
  }
}

async function takePulse() {
  const state = document.getElementById("state");
  try {
    const pulse = await ask("/pulse");
    skewSeconds = pulse.now - Date.now() / 1000;
    [state.className, state.textContent] = [`state ${pulse.tone}`, pulse.state];
    document.getElementById("waiting").textContent = pulse.waiting || "";
    document.title = pulse.waiting ? `(${pulse.waiting}) ${title}` : title;
  } catch (error) {
    [state.className, state.textContent] = ["state deny", error.status === 503 ? "Store unavailable" : "No connection"];
    if (error.status === 401) location.reload();
  }
}

async function refresh() {
  const main = document.querySelector("main");
  const inUse = () => document.hidden || main.querySelector("a:hover, :focus") || !getSelection().isCollapsed;
  const page = inUse() ? null : await fetchPage(location.href);
  if (page && !inUse()) main.replaceChildren(...page.querySelector("main").children);
}

function showTip(event) {
  const bar = event.target.closest(".bar");
  for (const tip of document.querySelectorAll(".tip")) {
    tip.hidden = !tip.parentElement.contains(bar);
    if (tip.hidden) continue;
    tip.textContent = bar.getAttribute("aria-label").replaceAll(" · ", "\n");
    const [frame, box] = [tip.parentElement, bar].map((each) => each.getBoundingClientRect());
    const onTheLeft = box.left - frame.left - tip.offsetWidth - 6;
    tip.style.left = `${onTheLeft > 0 ? onTheLeft : box.right - frame.left + 6}px`;
  }
}

document.addEventListener("pointerover", showTip);
document.addEventListener("focusin", showTip);
document.addEventListener("keydown", ({ key, target }) => {
  const next = { ArrowLeft: target.previousElementSibling, ArrowRight: target.nextElementSibling }[key];
  if (target.matches(".bar") && next?.matches(".bar")) next.focus();
});

document.querySelector("[data-copy]")?.addEventListener("click", async ({ target }) => {
  const source = document.getElementById(target.dataset.copy);
  getSelection().selectAllChildren(source);
  try {
    await navigator.clipboard.writeText(source.textContent);
    toast("Copied.");
  } catch {
    toast("It is selected: copy it with your keyboard."); // browsers keep the clipboard from plain HTTP
  }
});

// The page arrives after the browser has given up on restoring its place, so that Back and Reload need this.
addEventListener("scrollend", () => history.replaceState({ scrollY }, ""));
if (history.state) scrollTo(0, history.state.scrollY);

setInterval(tick, 1000);
repeat(POLL_MS, takePulse);
if (document.querySelector("[data-refresh]")) repeat(REFRESH_MS, refresh);
