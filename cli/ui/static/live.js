// Keeps a page up to date: fetches it again, and replaces each part marked `data-live` that has changed.

const INTERVAL_MS = 2000;
const TIMEOUT_MS = 30000;

const shownHtml = new WeakMap();
let latestRequest = 0;

/** Fetches a view with the page's own query. Gives null, and says so on the page, if the server does not answer. */
export async function fetchView(path) {
  // The origin has no user name or password in it, which the page's address may have and `fetch` refuses.
  const url = new URL(path + location.search, location.origin + location.pathname);
  let answer = null;
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    const isFromProxy = response.status > 500 || response.status === 401;
    answer = isFromProxy ? null : await response.text();
  } catch {
    // The banner says it.
  }
  document.getElementById("offline").hidden = answer !== null;
  return answer;
}

/** Gives an element new content, unless that is the same. The focus and open details stay where they were. */
export function show(element, html) {
  if (html === (shownHtml.get(element) ?? element.innerHTML)) return;
  const focused = element.contains(document.activeElement) ? document.activeElement : null;
  const controls = () => [...element.querySelectorAll("a, button, summary")];
  const place = controls().indexOf(focused);
  const opened = [...element.querySelectorAll("details[open]")].map((details) => details.id);

  element.innerHTML = html; // the server's templates have escaped it
  shownHtml.set(element, html);

  for (const id of opened) document.getElementById(id)?.setAttribute("open", "");
  if (place >= 0) {
    const same = controls().find((control) => control.href && control.href === focused.href);
    (same ?? controls()[place])?.focus({ preventScroll: true });
  }
}

/** Fetches the page again, and then tells the other scripts with the event `refreshed`. */
export async function refresh() {
  const request = ++latestRequest;
  const html = await fetchView(location.pathname);
  if (html === null || request !== latestRequest) return;
  const page = new DOMParser().parseFromString(html, "text/html");
  if (Boolean(page.getElementById("failure")) !== Boolean(document.getElementById("failure"))) {
    location.reload(); // what it shows has gone, or has come
    return;
  }
  const selection = getSelection();
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    const isBeingCopied = !selection.isCollapsed && part.contains(selection.anchorNode);
    if (fresh && !isBeingCopied) {
      part.hidden = fresh.hidden;
      show(part, fresh.innerHTML);
    }
  }
  document.dispatchEvent(new Event("refreshed"));
}

async function keepRefreshing() {
  if (!document.hidden) await refresh();
  setTimeout(keepRefreshing, INTERVAL_MS);
}

setTimeout(keepRefreshing, INTERVAL_MS / 2);
