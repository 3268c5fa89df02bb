// Keeps the page current by fetching it again. Pages work without this, and no request stays open.
"use strict";

// Changes only what differs, so that focus, scrolling and typed text survive.
function patch(old, fresh, kept) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old === kept || old.dataset?.keep !== undefined || old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  // A child with an id stays itself, whatever comes or goes before it.
  const olds = [...old.childNodes], news = [...fresh.childNodes];
  const staying = new Set(news.map((node) => node.id).filter(Boolean));
  for (const node of news) {
    const at = node.id ? olds.findIndex((each) => each.id === node.id) : -1;
    olds.splice(0, at).forEach((each) => each.remove());
    if (at >= 0 || (olds.length && !staying.has(olds[0].id))) patch(olds.shift(), node, kept);
    else old.insertBefore(node, olds[0] ?? null);
  }
  olds.forEach((node) => node.remove());
}

const { root } = document.currentScript.dataset;
const log = (page = document) => page.querySelector(".log[data-follows]");
const toEndOfLog = () => log()?.scrollTo(0, log().scrollHeight);
const isSelecting = () => getSelection().type === "Range";
const hasTyped = () => [...document.querySelectorAll("[data-typed]")].some((field) => field.value);

// The style sheet shows the notice for each reason why the page is not current.
const mark = (reason, holds) => document.body.classList.toggle(reason, holds);

async function refresh() {
  const address = root + location.pathname.replace(root, "") + location.search;
  const reply = await fetch(address, { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(15000) });
  mark("logged-out", reply.redirected);
  if (reply.redirected) return hasTyped() || location.reload();
  if (!reply.ok) throw new Error(reply.statusText);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  if (isSelecting()) return;
  const isReading = log() && log().scrollHeight - log().scrollTop - log().clientHeight >= 40;
  mark("behind", Boolean(isReading) && !log().isEqualNode(log(page)));
  patch(document.querySelector("main"), page.querySelector("main"), isReading && log());
  document.title = page.title;
  if (!isReading) toEndOfLog();
}

const period = () => Number(document.querySelector("main").dataset.refresh);

async function keepCurrent() {
  while (period()) {
    await new Promise((wake) => setTimeout(wake, period() * 1000));
    if (document.hidden || isSelecting()) continue;
    mark("offline", await refresh().then(() => false, () => true));
  }
}

document.addEventListener("selectionchange", () => mark("selecting", period() > 0 && isSelecting()));
// The second click of a double one may land on the next page, and on another button.
addEventListener("click", (event) => event.detail > 1 && event.target.closest("button") && event.preventDefault());
addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});
toEndOfLog();
keepCurrent();
