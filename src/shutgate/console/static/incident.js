// A click on a target fills in the form, whose button says exactly what it will do.
"use strict";

const form = document.getElementById("block");
const { kind, pattern, reason } = form.elements;
const targets = document.querySelectorAll("[data-kind]");

function describe() {
  const sweeping = { writes: "all writes", all: "everything" }[kind.value];
  if (sweeping) pattern.value = "";
  pattern.disabled = Boolean(sweeping);
  pattern.required = true;
  pattern.placeholder = !sweeping && kind.value === "tool" ? "browser.*" : "";
  pattern.setAttribute("list", `names-${kind.value}`);
  for (const target of targets) {
    target.ariaCurrent = target.dataset.kind === kind.value && target.dataset.pattern === pattern.value ? "true" : null;
  }
  const what = sweeping ?? pattern.value.trim();
  const term = form.querySelector("[name=for]:checked");
  const until = term.value === "forever" ? "until lifted" : `for ${term.parentElement.textContent}`;
  form.querySelector("button").textContent = what ? `Block ${what} ${until}` : "Block";
}

for (const target of targets) {
  target.addEventListener("click", (event) => {
    event.preventDefault();
    [kind.value, pattern.value] = [target.dataset.kind, target.dataset.pattern];
    describe();
    reason.focus({ preventScroll: true });
    form.scrollIntoView({ block: "nearest" });
  });
}
form.addEventListener("input", describe);
describe();
if (location.hash === "#block") addEventListener("load", () => reason.focus());
