// A link cannot carry the session's key, so every address opens here first, and is asked for again with the key.
// This is a module so that the page which takes its place can declare any name.

const wanted = location.pathname !== "/sign-in";
const problem = document.querySelector("[role=alert]");

function showForm(text = "") {
  [problem.textContent, problem.hidden] = [text.replaceAll("`", ""), !text];
  document.querySelector("main").hidden = false;
  document.querySelector("[autofocus]")?.focus();
}

async function enter() {
  const response = await fetch(location.href, { headers: privateHeaders() });
  if (response.status === 401) return showForm();
  const text = await response.text();
  // Only a page has been escaped as one. Anything else stays text.
  if (!response.headers.get("content-type")?.startsWith("text/html")) return document.body.replaceChildren(text);
  document.open();
  document.write(text);
  document.close();
}

async function signIn(form) {
  const body = new URLSearchParams(new FormData(form));
  const response = await fetch("/sign-in", { method: "POST", headers: { accept: "application/json" }, body });
  const { key, error } = await response.json();
  if (!key) return showForm(error.message ?? error);
  localStorage.consoleKey = key;
  if (wanted) location.reload();
  else location.replace("/");
}

const report = (error) => showForm(`That did not work: ${error.message}`);

document.querySelector("form")?.addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(event.target).catch(report);
});

(async () => (wanted && localStorage.consoleKey ? enter() : showForm()))().catch(report);
