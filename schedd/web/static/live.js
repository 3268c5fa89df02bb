// Keeps the page current by fetching it again. Pages work without this, and no request stays open.
"use strict";

// Changes only what differs, so that focus, scrolling and typed text survive.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || old.getAttribute(name) === fresh.getAttribute(name)) continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  const olds = [...old.childNodes], news = [...fresh.childNodes];
  news.forEach((node, i) => (olds[i] ? patch(olds[i], node) : old.append(node)));
  olds.slice(news.length).forEach((node) => node.remove());
}

const { root } = document.currentScript.dataset;
const log = () => document.querySelector(".log");
const toEndOfLog = () => log()?.scrollTo(0, log().scrollHeight);

async function refresh() {
  const reply = await fetch(root + location.pathname.replace(root, "") + location.search, { signal: AbortSignal.timeout(15000) });
  if (reply.redirected) return location.reload(); // the session has ended
  if (!reply.ok) throw new Error(reply.statusText);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  const following = !log() || log().scrollHeight - log().scrollTop - log().clientHeight < 40;
  patch(document.querySelector("main"), page.querySelector("main"));
  document.title = page.title;
  if (following) toEndOfLog();
}

async function keepCurrent() {
  const offline = document.getElementById("offline");
  for (let seconds; (seconds = Number(document.querySelector("main").dataset.refresh)); ) {
    await new Promise((wake) => setTimeout(wake, seconds * 1000));
    if (document.hidden || getSelection().type === "Range") continue;
    offline.hidden = await refresh().then(() => true, () => false);
  }
}

addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});
toEndOfLog();
keepCurrent();
