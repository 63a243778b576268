"use strict";
// The page reads well without this. It filters the timeline by stage, and opens linked steps.

const nodes = document.querySelectorAll(".node");
const steps = [...document.querySelectorAll(".step")];
const showAll = document.getElementById("all");
let selected = null;

function select(stage) {
  selected = stage;
  const within = (step) => stage === null || `${step.dataset.stage}/`.startsWith(`${stage}/`);
  for (const node of nodes) node.setAttribute("aria-pressed", node.dataset.stage === stage);
  for (const step of steps) step.hidden = !within(step);
  for (const fold of document.querySelectorAll(".fold")) {
    const count = fold.querySelectorAll(".step:not([hidden])").length;
    fold.hidden = count === 0;
    fold.querySelector("i").textContent = `${count.toLocaleString("en")} more steps`;
    fold.firstElementChild.classList.toggle("partial", count < fold.children.length - 1);
  }
  const visits = steps.filter((step) => step.dataset.stage === stage);
  const times = visits.length === 1 ? "1 visit" : `${visits.length.toLocaleString("en")} visits`;
  document.getElementById("filter").textContent = stage === null ? "" : `${stage}: ${times}`;
  showAll.hidden = stage === null;
  return visits;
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
  if (step.hidden) select(null);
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
showAll.addEventListener("click", () => {
  select(null);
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
