// Searches the series as their name is typed.

import { changed } from "./address.js";
import { refresh } from "./live.js";

const TYPING_MS = 150;
let timer;

document.querySelector("input[name=q]").addEventListener("input", (event) => {
  history.replaceState(null, "", changed({ q: event.target.value, page: null }));
  clearTimeout(timer);
  timer = setTimeout(refresh, TYPING_MS);
});
