// Keeps the page current. It fetches the same address again and changes only the nodes that differ, so that focus,
// scroll positions, selected text and whatever is being typed stay as they are.
"use strict";

(() => {
  const PAUSE_MS = 2000;
  const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60]];
  const LABELS = { live: "Live", paused: "Updates paused", lost: "Out of date: reconnecting" };
  const relative = new Intl.RelativeTimeFormat("en");
  const main = document.querySelector("main");
  const toggle = document.getElementById("live");
  let etag = '"none"';
  let paused = false;

  function tellTimes(root) {
    for (const time of root.querySelectorAll("time")) {
      const seconds = (Date.parse(time.dateTime) - Date.now()) / 1000;
      const [unit, length] = UNITS.find(([, length]) => Math.abs(seconds) >= length) ?? [];
      const soon = seconds > 5 ? "within a minute" : "just now";
      const text = unit ? relative.format(Math.trunc(seconds / length), unit) : soon;
      if (time.textContent !== text) time.textContent = text;
    }
  }

  // A link is known by its address, so that one which has the focus never comes to lead somewhere else.
  function keyOf(node) {
    const own = (name) => node.getAttribute?.(name);
    return `${node.nodeName} ${own("id") ?? own("data-key") ?? (node.closest?.(".cell") ? "" : own("href"))}`;
  }

  function morph(old, fresh) {
    if (old.nodeType !== Node.ELEMENT_NODE) {
      if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
      return;
    }
    if (old.hasAttribute("data-typed") || old.isEqualNode(fresh)) return;
    for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);

    const spare = Map.groupBy(old.childNodes, keyOf);
    const wanted = [...fresh.childNodes].map((child) => {
      const match = spare.get(keyOf(child))?.shift();
      if (match) morph(match, child);
      return match ?? child;
    });
    for (const node of [...spare.values()].flat()) node.remove();
    // Moving a node takes its focus and its scroll positions, so the others move around the one in use.
    const anchor = wanted.findIndex((node) => node.contains(document.activeElement));
    wanted.forEach((node, index) => {
      while (index === anchor && old.childNodes[index] !== node) old.append(old.childNodes[index]);
      if (old.childNodes[index] !== node) old.insertBefore(node, old.childNodes[index] ?? null);
    });
  }

  async function refresh() {
    const reply = await fetch(location.href, { headers: { "If-None-Match": etag }, signal: AbortSignal.timeout(20000) });
    if (reply.redirected) return location.reload(); // The session has ended.
    if (reply.status === 304 || paused) return;
    // Each refusal goes into the audit trail, so the page shows it once and stops asking.
    const refused = [403, 404].includes(reply.status);
    if (!reply.ok && !refused) throw new Error(`The hub answered ${reply.status}.`);
    const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main");
    tellTimes(fresh);
    morph(main, fresh);
    etag = reply.headers.get("ETag") ?? '"none"';
    if (refused) {
      paused = true;
      show("paused");
    }
  }

  function show(state) {
    if (toggle.dataset.state === state) return;
    toggle.dataset.state = state;
    toggle.textContent = LABELS[state];
  }

  async function follow() {
    const started = performance.now();
    if (!paused && !document.hidden) {
      const state = await refresh().then(() => "live", () => "lost");
      if (!paused) show(state);
    }
    tellTimes(main);
    // A page that is slow to make asks less often.
    setTimeout(follow, Math.min(Math.max(PAUSE_MS, 10 * (performance.now() - started)), 15000));
  }

  tellTimes(main);
  if (!toggle) return;
  toggle.addEventListener("click", () => {
    paused = !paused;
    show(paused ? "paused" : "live");
  });
  show("live");
  toggle.hidden = false;
  setTimeout(follow, PAUSE_MS);
})();
