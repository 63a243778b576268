"use strict";
// The page reads well without this. It filters the timeline by stage, text or failure, and copies values.

const nodes = document.querySelectorAll(".node");
const steps = [...document.querySelectorAll(".step")];
const showAll = document.getElementById("all");
const search = document.getElementById("search");
const onlyFailures = document.getElementById("only-failures");
const texts = new Map();
let selected = null;

function textOf(step) {
  if (!texts.has(step)) texts.set(step, step.textContent.replace(/\s+/g, " ").toLowerCase());
  return texts.get(step);
}

function counted(count, word) {
  return `${count.toLocaleString("en")} ${word}${count === 1 ? "" : "s"}`;
}

function select(stage) {
  selected = stage;
  const words = search.value.trim().replace(/\s+/g, " ").toLowerCase();
  const isNarrowed = words !== "" || onlyFailures.checked;
  const matches = (step) =>
    (stage === null || `${step.dataset.stage}/`.startsWith(`${stage}/`)) &&
    (!onlyFailures.checked || "failure" in step.dataset) &&
    (words === "" || textOf(step).includes(words));
  for (const node of nodes) node.setAttribute("aria-pressed", node.dataset.stage === stage);
  for (const step of steps) step.hidden = !matches(step);
  for (const fold of document.querySelectorAll(".fold")) {
    const count = fold.querySelectorAll(".step:not([hidden])").length;
    fold.hidden = count === 0;
    fold.open = isNarrowed;
    fold.querySelector("i").textContent = counted(count, "more step");
    fold.firstElementChild.classList.toggle("partial", count < fold.children.length - 1);
  }
  const shown = steps.filter((step) => !step.hidden);
  const visits = shown.filter((step) => step.dataset.stage === stage);
  const failed = visits.filter((step) => step.dataset.status === "failed");
  const ofStage = `${stage}: ${counted(visits.length, "visit")}${failed.length ? `, ${failed.length} failed` : ""}`;
  document.getElementById("filter").textContent =
    stage !== null ? ofStage : isNarrowed ? counted(shown.length, "step") : "";
  showAll.hidden = stage === null && !isNarrowed;
  return failed.length ? failed : visits;
}

function clearFilters() {
  search.value = "";
  onlyFailures.checked = false;
  select(null);
}

// A value that is shown item by item is copied as the JSON that it is.
function jsonOf(element) {
  if (element.matches(".text")) return element.matches(".json") ? element.textContent : JSON.stringify(element.textContent);
  const isList = element.matches(".list");
  const items = [...element.querySelectorAll(":scope > span")].map(
    (key) => (isList ? "" : `${JSON.stringify(key.textContent)}: `) + jsonOf(key.nextElementSibling),
  );
  return isList ? `[${items.join(", ")}]` : `{${items.join(", ")}}`;
}

// Buttons are made when their step is opened, as a page may have many thousands of values.
function addCopyButtons(section) {
  for (const value of section.querySelectorAll(".value:not(:has(> .copy))")) {
    const shown = value.lastElementChild;
    const button = Object.assign(document.createElement("button"), { className: "copy", ariaLabel: "Copy" });
    button.addEventListener("click", async () => {
      try {
        await navigator.clipboard.writeText(shown.matches(".text") ? shown.textContent : jsonOf(shown));
        button.ariaLabel = "Copied";
      } catch {
        getSelection().selectAllChildren(shown); // the browser refused, so the reader can copy it by hand
        button.ariaLabel = "Selected";
      }
    });
    button.addEventListener("blur", () => (button.ariaLabel = "Copy"));
    value.append(button);
  }
}

function toggle(node) {
  const [first] = select(node.dataset.stage === selected ? null : node.dataset.stage);
  if (first) first.open = true;
  const timeline = document.getElementById("timeline");
  const { top } = timeline.getBoundingClientRect();
  if (selected !== null && (top < 0 || top > innerHeight * 0.7)) timeline.scrollIntoView();
  return first;
}

function reveal(hash) {
  const step = document.getElementById(hash.slice(1));
  if (!step?.matches(".step")) return;
  if (step.hidden) clearFilters();
  for (let each = step; each; each = each.parentElement.closest("details")) each.open = true;
  step.scrollIntoView();
}

for (const node of nodes) {
  node.addEventListener("click", () => toggle(node));
  node.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    toggle(node)?.querySelector("summary").focus();
  });
}
for (const control of [search, onlyFailures]) control.addEventListener("input", () => select(selected));
for (const step of steps) step.addEventListener("toggle", () => addCopyButtons(step));
addCopyButtons(document.getElementById("outcome"));
document.getElementById("tools").hidden = false;
showAll.addEventListener("click", () => {
  clearFilters();
  document.getElementById("timeline-title").focus();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "Escape" || selected === null) return;
  document.querySelector(".node[aria-pressed=true]").focus();
  select(null);
});
document.addEventListener("click", (event) => reveal(event.target.closest("a")?.hash ?? ""));
window.addEventListener("hashchange", () => reveal(location.hash));

// A graph that is too wide scrolls, and begins with START in view.
const canvas = document.querySelector(".canvas");
const start = canvas.querySelector(".terminal").getBoundingClientRect();
canvas.scrollLeft = start.left + start.width / 2 - canvas.getBoundingClientRect().left - canvas.clientWidth / 2;
reveal(location.hash);
