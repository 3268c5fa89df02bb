// A session's pages are under a secret path. This keeps that path where no other port can read it,
// so that a bookmark or a plain link finds the session again, and out of the address bar.
"use strict";

{
  const { root, next } = document.currentScript.dataset;
  const known = localStorage.getItem("root");
  if (next === undefined) {
    localStorage.setItem("root", root);
    history.replaceState(null, "", location.pathname.slice(root.length) + location.search + location.hash);
  } else if (known === root) {
    localStorage.removeItem("root"); // its session has ended
  } else if (known) {
    location.replace(known + next + location.hash);
  }
}
