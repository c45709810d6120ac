// Every page works without this script. It adds live updates, the theme switch and small helps.
"use strict";

const REFRESH_INTERVAL = 2000;
const LATE_AFTER = 5000;
const DOUBLE_CLICK = 700; // the longest time between its two clicks
const POINTER_RESTS_AFTER = 60000; // a mouse that was left on a list must not hold it for ever
const root = document.documentElement;
const find = (selector) => document.querySelector(selector);

let pointedRows = null; // the list under the pointer, during an update
let heldBack = ""; // what the last update left as it was
let isSubmitting = false;
let pointerMoved = Date.now();

// Change `node` in place to match `wanted`, so that focus, scroll and open details survive.
function update(node, wanted) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue === wanted.nodeValue) return;
    // Someone who selects text is about to copy it.
    const selection = getSelection();
    if (selection.type === "Range" && selection.containsNode(node, true)) {
      heldBack = "Selection held";
    } else node.nodeValue = wanted.nodeValue;
    return;
  }
  if (node.hasAttribute("data-still") || node.isEqualNode(wanted)) return;
  for (const name of new Set([...node.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  const key = (child) => child.id || child.nodeName;
  const spare = new Map();
  for (const child of node.childNodes) {
    if (!spare.has(key(child))) spare.set(key(child), []);
    spare.get(key(child)).push(child);
  }
  const children = [...wanted.childNodes].map((child) => {
    const kept = spare.get(key(child))?.shift();
    if (kept) update(kept, child);
    return kept ?? child;
  });
  const gone = [...spare.values()].flat();
  if (node.contains(pointedRows)) {
    // Nothing may come, go or move here, or a click would reach another row's button.
    const elements = children.filter((child) => child.nodeType === Node.ELEMENT_NODE);
    const isMoved = elements.some((child, index) => node.children[index] !== child);
    if (isMoved || elements.length !== node.children.length) heldBack = "Rows held";
    for (const child of gone) child.inert = true;
    return;
  }
  for (const child of gone) child.remove();
  children.forEach((child, index) => {
    if (node.childNodes[index] !== child) node.insertBefore(child, node.childNodes[index] ?? null);
  });
}

function showPulse(text, className) {
  Object.assign(find("#pulse"), { hidden: false, className });
  if (find("#pulse").textContent !== text) find("#pulse").textContent = text;
}

async function refresh() {
  const response = await fetch(location.href, {
    headers: { "X-Jobkeel-Refresh": "1" },
    signal: AbortSignal.timeout(20000),
  });
  if (isSubmitting) return;
  if (response.redirected || [403, 404].includes(response.status)) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const focused = document.activeElement;
  // On a touch screen, :hover stays where the last tap was.
  const isPointing = Date.now() - pointerMoved < POINTER_RESTS_AFTER;
  const hasMouse = !matchMedia("(hover: none)").matches;
  pointedRows = isPointing && hasMouse ? find("[data-rows]:hover") : null;
  heldBack = "";
  update(find("main"), page.querySelector("main"));
  if (focused.isConnected && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
  showPulse(heldBack || "Live", heldBack && "held");
}

async function keepLive() {
  const showLost = () => showPulse("Reconnecting", "lost");
  while (find("main[data-live]")) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_INTERVAL));
    if (document.hidden) {
      showPulse("Paused", "held");
      continue;
    }
    const late = setTimeout(showLost, LATE_AFTER);
    await refresh().catch(showLost);
    clearTimeout(late);
  }
}

// The second click of a double click comes while the form is sent, or on the page that follows.
function restOfGesture() {
  const since = Date.now() - Number(sessionStorage.getItem("jobkeel-submitted"));
  return since < 0 ? 0 : Math.max(DOUBLE_CLICK - since, 0);
}

function submitOnce(event) {
  const form = event.target;
  if (form.method !== "post") return;
  const question = form.dataset.confirm;
  if (isSubmitting || restOfGesture() || (question && !confirm(question))) {
    event.preventDefault();
    return;
  }
  isSubmitting = true;
  sessionStorage.setItem("jobkeel-submitted", Date.now());
  if (find("main[data-live]")) showPulse("Working", "held");
}

function disableButtonsFor(milliseconds) {
  const buttons = document.querySelectorAll("form[method=post] button:enabled");
  for (const button of buttons) button.disabled = true;
  setTimeout(() => buttons.forEach((button) => (button.disabled = false)), milliseconds + 10);
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  if (root.dataset.theme === system) localStorage.removeItem("jobkeel-theme");
  else localStorage.setItem("jobkeel-theme", root.dataset.theme);
}

function showTip({ target, pointerType }) {
  const tip = find("#tip");
  if (!tip) return;
  // A browser shows a title only to a mouse.
  const text = target.dataset?.tip ?? (pointerType !== "mouse" && target.closest("time")?.title);
  tip.hidden = !text;
  if (tip.hidden) return;
  tip.textContent = text;
  const slot = target.getBoundingClientRect();
  const left = Math.min(slot.left - tip.offsetWidth / 2, root.clientWidth - tip.offsetWidth - 8);
  tip.style.left = `${Math.max(8, left)}px`;
  tip.style.top = `${scrollY + slot.top - tip.offsetHeight - 4}px`;
}

function showFile({ target }) {
  const file = target.files[0];
  if (!file) return;
  find("#file-name").textContent = file.name;
  target.setCustomValidity(file.size > target.dataset.limit ? target.dataset.tooLarge : "");
  target.reportValidity();
}

document.addEventListener("pointerover", showTip);
document.addEventListener("pointermove", () => (pointerMoved = Date.now()));
document.addEventListener("submit", submitOnce);
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form[method=post] button")) event.preventDefault();
});
// A form's sending may have been stopped, and the Back button may bring its page back as it was.
window.navigation?.addEventListener("navigateerror", () => (isSubmitting = false));
window.addEventListener("pageshow", () => (isSubmitting = false));
document.addEventListener("DOMContentLoaded", () => {
  find("#theme")?.addEventListener("click", switchTheme);
  find("input[type=file]")?.addEventListener("change", showFile);
  if (find("main[data-live]")) showPulse("Live", "");
  if (restOfGesture()) disableButtonsFor(restOfGesture());
  keepLive();
});

const theme = localStorage.getItem("jobkeel-theme");
if (theme) root.dataset.theme = theme;
