// Conveniences only: every screen works without this file.
"use strict";
{
  const EVERY = 3000;
  const byId = (id) => document.getElementById(id);

  let toggle, timer;

  // On the document, so that nothing typed or ticked is missed while the page is still loading.
  document.addEventListener("input", ({ target }) => {
    // Once the criteria change, the count that would be confirmed is no longer theirs.
    if (target.closest("#pq-preview")) byId("pq-confirm").hidden = true;
    if (target.matches("[data-tick-all]")) {
      for (const box of document.querySelectorAll("input[name=id]")) box.checked = target.checked;
    }
  });

  function schedule(delay) {
    clearTimeout(timer);
    if (toggle.checked && !document.hidden) timer = setTimeout(refresh, delay);
  }

  async function refresh() {
    const started = performance.now();
    try {
      // A redirect means that the session has ended.
      const response = await fetch(location.href, { redirect: "error", signal: AbortSignal.timeout(30000) });
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      replace(byId("pq-live"), page.getElementById("pq-live"));
      // A job's heading and buttons follow its status.
      if (page.querySelector(".pq h1").textContent !== document.querySelector(".pq h1").textContent) location.reload();
      byId("pq-stale").hidden = true;
    } catch {
      byId("pq-stale").hidden = false;
    }
    // A database that is struggling is asked less often.
    schedule(Math.max(EVERY, 10 * (performance.now() - started)));
  }

  function replace(live, fresh) {
    const selection = getSelection();
    if (!selection.isCollapsed && live.contains(selection.anchorNode)) return;
    const focused = live.contains(document.activeElement) && document.activeElement.href;
    const open = [...live.querySelectorAll("details")].map((details) => details.open);
    live.replaceChildren(...fresh.childNodes);
    live.querySelectorAll("details").forEach((details, n) => (details.open = open[n] ?? details.open));
    [...live.querySelectorAll("a")].find((link) => link.href === focused)?.focus({ preventScroll: true });
  }

  document.addEventListener("DOMContentLoaded", () => {
    // A long action goes on by itself, one request after another.
    byId("pq-continue")?.submit();

    if ((toggle = byId("pq-refresh"))) {
      toggle.addEventListener("change", () => schedule(0));
      document.addEventListener("visibilitychange", () => schedule(0));
      schedule(EVERY);
    }
  });
}
