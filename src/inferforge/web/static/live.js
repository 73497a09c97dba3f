// Keeps a page up to date, sends its decisions, and gives it keys. The server renders everything.
const root = document.body.dataset.root;
const main = () => document.querySelector("main");
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const CALM = 2500; // ms with no input before the page may move
const SETTLE = 600; // ms after it has moved in which a click may have been meant for something else
let touched = 0, fetched = performance.now(), moved = -SETTLE, stamp = null, isSending = false, shown = main().innerHTML, fading;

async function parsed(url) {
  const response = await fetch(url);
  if ([401, 403].includes(response.status)) throw new Error("the link has expired");
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

const isAtEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 8;
const isTyped = (field) => field.value !== field.defaultValue;

function isInUse() {
  const log = document.getElementById("log");
  return isSending || !getSelection().isCollapsed || all("textarea, input[type=search]").some(isTyped)
    || document.activeElement.matches("select, textarea, input")
    || ((!log || document.querySelector(".toolbar:hover, .tabs:hover")) && performance.now() - touched < CALM)
    || (log && (!isAtEnd(log) || all("option").some((each) => each.selected !== each.defaultSelected)));
}

// What was opened, typed and focused stays, by its id. A button's id has what it decides on, so focus never moves to another question.
async function refresh(unless = () => false) {
  const page = await parsed(location.href), next = page.querySelector("main"), old = main();
  if (unless()) return false;
  fetched = performance.now();
  if (next.querySelector("#fault")) next.dataset.every = 15; // what cannot be shown now may be mended
  if (next.innerHTML === shown) return true;
  shown = next.innerHTML;
  const focused = document.activeElement.id;
  for (const each of all("details[id], textarea[id]", old)) {
    const twin = page.getElementById(each.id);
    if (twin) each.matches("details") ? (twin.open = each.open) : (twin.value = each.value);
  }
  old.replaceWith(next);
  document.title = page.title;
  document.getElementById(focused)?.focus({ preventScroll: true });
  moved = performance.now();
  placeLog();
  return true;
}

async function watch() {
  const every = main().dataset.every;
  try {
    if (every && !document.hidden && !isInUse()) {
      const response = await fetch(`${root}pulse`), now = await response.text();
      const isDue = now !== stamp || performance.now() - fetched >= 1000 * every;
      if (isDue && (await refresh(isInUse))) stamp = now;
      document.getElementById("offline").hidden = true;
    }
  } catch {
    document.getElementById("offline").hidden = false;
  }
  setTimeout(watch, every === "1" ? 1000 : 2000);
}

function placeLog() {
  const log = document.getElementById("log"), mark = log && all("mark", log).at(-1);
  if (mark) log.scrollTop += mark.getBoundingClientRect().top - log.getBoundingClientRect().top - log.clientHeight / 2;
  else if (log && "atEnd" in log.dataset) log.scrollTop = log.scrollHeight;
}

function say(text) {
  const toast = document.getElementById("toast");
  toast.textContent = text;
  clearTimeout(fading);
  fading = setTimeout(() => (toast.textContent = ""), 4000 + 80 * text.length);
}

async function send(form) {
  const actions = form.closest(".actions").id;
  const place = all("[data-item]").indexOf(form.closest("[data-item]"));
  let answer;
  try {
    answer = await (await fetch(form.action, { method: "POST", body: new URLSearchParams(new FormData(form)) })).json();
  } catch {
    answer = { error: { message: "The dashboard did not answer, so this may not have been done.", hint: "See its terminal." } };
  }
  if (answer.error) {
    const { message, hint } = answer.error, text = `${message[0].toUpperCase()}${message.slice(1)} ${hint ?? ""}`;
    await refresh().catch(() => {}); // so that it shows what there is to decide now
    const alert = document.getElementById(actions)?.querySelector("[role=alert]");
    return alert ? Object.assign(alert, { hidden: false, textContent: text }) : say(text);
  }
  say(answer.message);
  form.reset();
  form.closest("details")?.removeAttribute("open");
  await refresh().catch(() => {}); // the watch says if the dashboard has stopped
  const items = all("[data-item]");
  (items[Math.min(place, items.length - 1)] ?? main()).focus({ preventScroll: true });
}

addEventListener("submit", async (event) => {
  if (event.target.method !== "post") return;
  event.preventDefault();
  if (isSending || performance.now() - moved < SETTLE) return;
  isSending = true;
  document.body.ariaBusy = "true";
  await send(event.target).finally(() => {
    isSending = false;
    setTimeout(() => (document.body.ariaBusy = null), SETTLE);
  });
});

addEventListener("toggle", async ({ target }) => {
  if (!target.open || !target.dataset.load) return;
  const page = await parsed(target.dataset.load).catch(() => null), part = page?.querySelector("#patch, .empty");
  if (!part) return void (target.lastElementChild.textContent = "The dashboard did not answer.");
  part.removeAttribute("id");
  part.classList.add("patch");
  target.lastElementChild.replaceWith(part);
}, true);

addEventListener("click", ({ target }) => {
  const details = target.closest?.(".actions summary")?.parentElement;
  if (details && !details.open) requestAnimationFrame(() => details.querySelector("textarea").focus());
});

addEventListener("keydown", (event) => {
  const { key, target } = event, hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (target.matches("textarea")) {
    if (key === "Enter" && hasModifier) target.form.requestSubmit();
    if (key === "Escape") {
      target.closest("details").open = false;
      target.closest("details").firstElementChild.focus();
    }
  } else if (hasModifier || target.matches("input:not([type=checkbox]), select")) {
    return;
  } else if (key === "j" || key === "k") {
    const items = all("[data-item]"), place = items.indexOf(target.closest("[data-item]"));
    items[Math.max(0, Math.min(items.length - 1, place + (key === "j" ? 1 : -1)))]?.focus();
  } else if (key === "/") {
    event.preventDefault();
    const search = document.querySelector("input[type=search]");
    search ? search.focus() : location.assign(`${root}journal`);
  }
});

for (const kind of ["pointermove", "pointerdown", "keydown", "wheel"]) {
  addEventListener(kind, () => (touched = performance.now()), { passive: true });
}
const address = new URL(location);
if (address.searchParams.has("token")) { // the cookie has taken its place
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}
placeLog();
setTimeout(watch, 1000);
