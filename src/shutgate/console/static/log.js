"use strict";

const PAGE_SIZE = 50;

// Leaves empty filters out of the address, which people share.
document.querySelector(".filters").addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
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
