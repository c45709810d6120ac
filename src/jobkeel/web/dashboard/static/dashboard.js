// Every page works without this script. It adds live updates, the theme switch and small helps.
"use strict";

const REFRESH_INTERVAL = 2000;
const root = document.documentElement;
const find = (selector) => document.querySelector(selector);

// Change `node` in place to match `wanted`, so that focus, scroll and open details survive.
function update(node, wanted) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== wanted.nodeValue) node.nodeValue = wanted.nodeValue;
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
  for (const child of [...spare.values()].flat()) child.remove();
  children.forEach((child, index) => {
    if (node.childNodes[index] !== child) node.insertBefore(child, node.childNodes[index] ?? null);
  });
}

function showPulse(isLive) {
  Object.assign(find("#pulse"), { hidden: false, className: isLive ? "" : "lost" });
  const text = isLive ? "Live" : "Reconnecting";
  if (find("#pulse").textContent !== text) find("#pulse").textContent = text;
}

async function refresh() {
  const response = await fetch(location.href, {
    headers: { "X-Jobkeel-Refresh": "1" },
    signal: AbortSignal.timeout(20000),
  });
  if (response.redirected || [403, 404].includes(response.status)) return location.reload();
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const focused = document.activeElement;
  update(find("main"), page.querySelector("main"));
  if (focused.isConnected && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
}

async function keepLive() {
  while (find("main[data-live]")) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_INTERVAL));
    // Someone who selects text is about to copy it.
    if (document.hidden || getSelection().type === "Range") continue;
    await refresh().then(() => showPulse(true), () => showPulse(false));
  }
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
  if (root.dataset.theme === system) localStorage.removeItem("jobkeel-theme");
  else localStorage.setItem("jobkeel-theme", root.dataset.theme);
}

function showTip({ target }) {
  const tip = find("#tip");
  if (!tip) return;
  tip.hidden = !target.dataset?.tip;
  if (tip.hidden) return;
  tip.textContent = target.dataset.tip;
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
document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});
document.addEventListener("DOMContentLoaded", () => {
  find("#theme")?.addEventListener("click", switchTheme);
  find("input[type=file]")?.addEventListener("change", showFile);
  if (find("main[data-live]")) showPulse(true);
  keepLive();
});

const theme = localStorage.getItem("jobkeel-theme");
if (theme) root.dataset.theme = theme;
