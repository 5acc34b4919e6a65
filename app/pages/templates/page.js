// What every page with a script has: requests to the service, and parts that stay up to date.

const $ = (selector, within = document) => within.querySelector(selector);
const root = document.body.dataset.root;
const REFRESH_MS = 3000;

// Users' text goes into a page only as children here, and never as markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// The header shows the service that the request is from its own page, and not from another site.
async function call(method, path, body) {
  const isJson = body !== undefined && !(body instanceof FormData);
  // A relative address would keep a password typed into the page's own, which fetch refuses.
  const url = new URL(root + path, location.origin + location.pathname);
  const response = await fetch(url, {
    method,
    body: isJson ? JSON.stringify(body) : body,
    headers: { "Labelset-Page": "1", ...(isJson && { "Content-Type": "application/json" }) },
  }).catch(() => {
    throw new Error("The service cannot be reached. Try again in a moment.");
  });
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({ detail: `The service answered ${response.status}.` }));
  throw Object.assign(new Error(problem.detail), { status: response.status });
}

let fading;
function notify(text, tone = "") {
  Object.assign($("#notice"), { textContent: text, className: tone });
  clearTimeout(fading);
  if (tone === "succeeded") fading = setTimeout(notify, REFRESH_MS, "");
}

// Runs what a person asked for, and tells them if it fails. A second click meanwhile is ignored.
async function attempt(control, action) {
  if (control.ariaBusy === "true") return;
  control.ariaBusy = "true";
  notify("");
  try {
    await action();
  } catch (error) {
    notify(error.message, "failed");
  } finally {
    control.ariaBusy = null;
  }
}

// Actions go by `data-action`, so that they also work for what a refresh brings.
const actions = {
  async cancel(button) {
    await call("POST", `jobs/${button.dataset.job}/cancel`);
    await refresh();
  },
};

for (const [type, selector] of [["click", "button[data-action]"], ["submit", "form[data-action]"]]) {
  document.addEventListener(type, (event) => {
    const control = event.target.closest(selector);
    if (!control) return;
    event.preventDefault();
    attempt(control, () => actions[control.dataset.action](control));
  });
}
$("#notice").addEventListener("click", () => notify(""));

// Changes only what differs, which keeps the focus, the selection and open folds.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return old.replaceWith(fresh);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open" || name === "aria-busy") continue;
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    else if (old.getAttribute(name) !== fresh.getAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
  }
  const rest = [...old.childNodes];
  for (const child of [...fresh.childNodes]) {
    const isTwin = (node) => node.nodeName === child.nodeName && node.id === child.id;
    const place = (child.id ? rest : rest.slice(0, 1)).findIndex(isTwin);
    if (place < 0) {
      old.insertBefore(child, rest[0] ?? null);
    } else {
      for (const gone of rest.splice(0, place)) gone.remove();
      morph(rest.shift(), child);
    }
  }
  for (const gone of rest) gone.remove();
}

// Asks for this page again, and takes over the parts that are marked `data-live`.
let latestRefresh = 0;
async function refresh() {
  const number = ++latestRefresh;
  const response = await fetch(location.origin + location.pathname + location.search);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok || number !== latestRefresh) return;
  for (const part of document.querySelectorAll("[data-live]")) morph(part, fresh.getElementById(part.id) ?? part);
}

async function keepFresh() {
  if (!document.hidden && $("[data-live]")) await refresh().catch(() => {}); // the next may get through
  setTimeout(keepFresh, REFRESH_MS);
}
setTimeout(keepFresh, REFRESH_MS);
