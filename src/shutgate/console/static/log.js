"use strict";

const PAGE_SIZE = 50;

// People share addresses, and browsers and proxies keep them. So empty filters are left out, and a value, which may
// be the very text that the log does not keep, stays in this tab under a name that the address gives.
document.querySelector(".filters").addEventListener("formdata", ({ formData }) => {
  if (formData.get("value").trim()) {
    formData.set("held", crypto.getRandomValues(new Uint32Array(1))[0]);
    sessionStorage.setItem(`value ${formData.get("held")}`, formData.get("value"));
  }
  for (const [name, value] of [...formData]) if (!value || name === "value") formData.delete(name);
});

document.querySelector(".chain")?.addEventListener("submit", ({ submitter }) => {
  [submitter.textContent, submitter.disabled] = ["Verifying…", true];
});

// The server gives a search only a moment at a time. This carries it on until the page is full.
(async () => {
  const records = document.getElementById("records");
  let next;
  while ((next = document.querySelector("[data-unfinished]")) && records.children.length < PAGE_SIZE) {
    next.textContent = "Searching…";
    const page = await fetchPage(next.href).finally(() => (next.textContent = "Search on"));
    records.append(...page.getElementById("records").children);
    document.getElementById("pager").replaceWith(page.getElementById("pager"));
    if (!records.children.length && !document.querySelector("[rel=next]")) {
      document.querySelector("#pager span").textContent = "No record matches.";
    }
  }
})();
