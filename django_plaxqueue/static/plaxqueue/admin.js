// Conveniences only: every screen works without this file.
"use strict";
{
  const EVERY = 3000;
  const DOUBLE_CLICK = 2000;
  const byId = (id) => document.getElementById(id);

  let timer;
  let submittedAt = -Infinity;

  // On the document, so that nothing is missed while the page is still loading.
  document.addEventListener("input", ({ target }) => {
    if (target.matches("[data-tick-all]")) {
      for (const box of document.querySelectorAll("input[name=id]")) box.checked = target.checked;
    }
    if (target.id === "pq-refresh") schedule(0);
  });

  // The server acts once in any case. But a second request would hide the first one's answer, such as a secret.
  document.addEventListener("submit", (event) => {
    if (event.target.id !== "pq-confirm") return;
    if (event.timeStamp - submittedAt < DOUBLE_CLICK) event.preventDefault();
    else submittedAt = event.timeStamp;
  });

  document.addEventListener("visibilitychange", () => schedule(0));

  document.addEventListener("selectionchange", () => {
    const sign = byId("pq-selecting");
    if (!sign || sign.hidden === !selecting()) return;
    sign.hidden = !selecting();
    schedule(EVERY);
  });

  document.addEventListener("DOMContentLoaded", () => {
    // A long action goes on by itself, one request after another.
    byId("pq-continue")?.submit();
    byId("pq-live")?.removeAttribute("hidden");
    schedule(EVERY);
  });

  function selecting() {
    const selection = getSelection();
    return !selection.isCollapsed && selection.containsNode(byId("pq"), true);
  }

  function isLive() {
    return byId("pq-refresh")?.checked && !document.hidden && !selecting();
  }

  function schedule(delay) {
    clearTimeout(timer);
    if (isLive()) timer = setTimeout(refresh, delay);
  }

  async function refresh() {
    const started = performance.now();
    let failed = false;
    try {
      // A redirect means that the session has ended.
      const response = await fetch(location.href, { redirect: "error", signal: AbortSignal.timeout(30000) });
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("pq");
      // A page that says "not found" is news too: the job has been deleted.
      failed = !fresh || response.status >= 500;
      if (!failed && isLive()) {
        const focused = document.activeElement;
        update(byId("pq"), fresh);
        if (focused !== document.activeElement) focused.focus({ preventScroll: true });
      }
    } catch {
      failed = true;
    }
    byId("pq-stale")?.toggleAttribute("hidden", !failed);
    // A database that is struggling is asked less often.
    schedule(Math.max(EVERY, 10 * (performance.now() - started)));
  }

  // Nodes with the same key stand for the same thing. Among several, they are matched in order.
  function key(node) {
    if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
    const name = node.dataset.key ?? node.getAttribute("id") ?? node.getAttribute("href");
    return `${node.nodeName} ${name ?? node.getAttribute("class")}`;
  }

  // Changes an element in place, so that it keeps its focus, its scroll position and what was typed or opened.
  function update(node, fresh) {
    if (node.nodeType !== Node.ELEMENT_NODE) {
      if (node.data !== fresh.data) node.data = fresh.data;
      return;
    }
    if (node.hasAttribute("data-keep")) return;
    for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (name === "open" || value === node.getAttribute(name)) continue;
      if (value === null) node.removeAttribute(name);
      else node.setAttribute(name, value);
    }
    const unmatched = new Map();
    for (const child of node.childNodes) unmatched.set(key(child), [...(unmatched.get(key(child)) ?? []), child]);
    const children = [...fresh.childNodes].map((child) => {
      const kept = unmatched.get(key(child))?.shift();
      if (kept) update(kept, child);
      return kept ?? child;
    });
    for (const child of [...unmatched.values()].flat()) child.remove();
    // An element that is moved loses its scroll position. So elements are put in order first, and then the text.
    const elements = children.filter((child) => child.nodeType === Node.ELEMENT_NODE);
    elements.forEach((child, n) => node.children[n] === child || node.insertBefore(child, node.children[n] ?? null));
    for (let n = children.length - 1; n >= 0; n--) {
      const [child, next] = [children[n], children[n + 1] ?? null];
      const misplaced = child.parentNode !== node || child.nextSibling !== next;
      if (child.nodeType !== Node.ELEMENT_NODE && misplaced) node.insertBefore(child, next);
    }
  }
}
