"use strict";
// Shows the calls that hold every word of the search.
const search = document.getElementById("search");
const entries = [...document.querySelectorAll(".entry")].map((entry) => [entry, entry.textContent.toLowerCase()]);

search.addEventListener("input", () => {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const [entry, text] of entries) entry.hidden = !words.every((word) => text.includes(word));
  const shown = entries.filter(([entry]) => !entry.hidden).length;
  document.getElementById("shown").textContent = words.length ? `${shown} of ${entries.length}` : "";
});
