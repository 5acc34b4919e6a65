// One row at a time. The service stores an answer before the next row is asked for.

const desk = $("#desk");
const search = $("#search");
// `label` is set to ask about that one alone, and `suspects` to go through those of an audit.
const task = JSON.parse(desk.dataset.task);
const path = `datasets/${task.dataset}`;
const KEYED = 9;
const MOST_SHOWN = 80;
const SHORT_TEXT = 30;
const CONFLICT = 409;
const REFUSED = 422;

// The service holds rows for each tab under this name, so a reload shows the same row.
const reviewer = (sessionStorage.reviewer ??= crypto.getRandomValues(new Uint32Array(3)).join("-"));
const undoable = [];
let descriptions = new Map();
let suspect = Number(location.hash.slice(1)) || 0;
// `ticked` is what is shown, and `known` what the person has said. The model decides the rest.
let row = null;
let latestSuggestion = 0;

// Moving between rows

function takeLabels(dataset) {
  const described = new Map(Object.entries(dataset.label_descriptions ?? {}));
  const names = task.label === null ? dataset.labels : [task.label];
  descriptions = new Map(names.map((name) => [name, described.get(name) ?? ""]));
}

async function nextRow() {
  const query = new URLSearchParams({ limit: 1, reviewer, ...(task.label !== null && { label: task.label }) });
  const item = task.suspects ? task.suspects[suspect] : (await call("GET", `${path}/next?${query}`)).items[0];
  if (task.suspects) history.replaceState(null, "", `#${suspect}`);
  if (!item) return null;
  const found = await call("POST", `${path}/suggestion`, { id: item.id });
  const isOutdated = task.suspects && !item.suggested.every((name) => descriptions.has(name)); // renamed since
  return isOutdated ? found : { ...found, suggested: item.suggested };
}

async function advance(undone) {
  closeRow();
  const found = await nextRow();
  openRow(found, found?.id === undone?.id ? undone : undefined);
  $("#row").focus({ preventScroll: true }); // or Enter would press the button that was last clicked
  retrain().then(refresh).catch(() => {}); // it is tried again shortly
}

async function answer(fields) {
  const dataset = await call("POST", `${path}/answers`, { reviewer, label: task.label, ...fields });
  takeLabels(dataset);
}

async function move(fields, back, said) {
  latestSuggestion++; // what is saved is what was on the screen
  try {
    if (fields) await answer(fields);
    undoable.push({ back, undone: row, place: suspect });
    $("#saved").textContent = said;
  } catch (error) {
    if (error.status === REFUSED) {
      takeLabels(await call("GET", path)); // someone may have renamed a label
      openRow(await nextRow(), row);
    }
    if (error.status !== CONFLICT) throw error;
    notify("Someone else has just answered that row. Their answer was kept.");
  }
  suspect++;
  await advance();
}

const moves = {
  confirm() {
    const { id, was } = row;
    const labels = [...row.ticked];
    return move({ id, labels, was }, { id, labels: was, was: labels }, `Saved: ${labels.join(", ") || "no label"}.`);
  },
  skip() {
    if (task.suspects) return move(null, null, "Kept as it was.");
    return move({ id: row.id, skip: true }, { id: row.id, labels: null }, "Skipped.");
  },
  async undo() {
    const { back, undone, place } = undoable.at(-1);
    if (back) await answer(back);
    undoable.pop();
    suspect = place;
    $("#saved").textContent = "Taken back.";
    await advance(undone);
  },
};
// One at a time, so that a double click cannot answer a row that nobody has seen.
// If the next row failed to come, Confirm and Skip ask for it again.
for (const [name, act] of Object.entries(moves)) {
  actions[name] = () => attempt(desk, row || name === "undo" ? act : advance);
}

async function retrain() {
  const { job, curve } = await call("POST", `${path}/draft`, {});
  $("#trouble").hidden = !job?.error;
  $("#trouble").textContent = `Your answers are saved, but the model could not learn from them. ${job?.error?.detail}`;
  // The first row is shown before there is a model. If it is still untouched, it gets its suggestions now.
  const own = row;
  const isWaiting = () => row === own && own?.awaitsModel && !own.known.size && !search.value && !desk.ariaBusy;
  if (!curve.length || !isWaiting()) return;
  const found = await call("POST", `${path}/suggestion`, { id: own.id });
  if (isWaiting()) openRow(found);
}

// Ticking

async function tick(label) {
  if (!row || desk.ariaBusy) return;
  const own = row;
  const before = { ticked: own.ticked, known: own.known };
  const isOn = !own.ticked.has(label);
  own.ticked = new Set(isOn ? [...own.ticked, label] : [...own.ticked].filter((other) => other !== label));
  own.known = new Map(own.known).set(label, isOn);
  if (!own.first.includes(label) && own.first.length < MOST_SHOWN && search.value) own.first.push(label);
  search.value = "";
  search.blur();
  draw();
  if (task.label !== null) return;

  const number = ++latestSuggestion;
  const ask = (known) => call("POST", `${path}/suggestion`, { id: own.id, known_labels: Object.fromEntries(known) });
  try {
    let known = own.known;
    // If the rules forbid these together, the latest choice stands.
    const found = await ask(known).catch((error) => {
      if (error.status !== REFUSED) throw error;
      return ask((known = new Map([[label, isOn]])));
    });
    if (number !== latestSuggestion || !Object.keys(found.marginals).length) return; // too late, or no model yet
    const changed = [...descriptions.keys()].filter((name) => own.ticked.has(name) !== found.suggested.includes(name));
    Object.assign(own, { known, ticked: new Set(found.suggested) });
    own.first.push(...changed.filter((name) => !own.first.includes(name)));
    draw(changed);
  } catch (error) {
    if (number !== latestSuggestion) return;
    if (error.status === REFUSED) Object.assign(own, before);
    draw();
    notify(error.message, "failed");
  }
}

// Drawing

function closeRow() {
  row = null;
  $("#work").className = "stale";
  $("#undo").disabled = !undoable.length;
}

// A row that was taken back comes with its `earlier` ticks.
function openRow(found, earlier) {
  closeRow();
  $("#skip").disabled = $("#confirm").disabled = !found;
  Object.assign($("#work"), { hidden: !found, className: "" });
  $("#finished").hidden = Boolean(found);
  if (!found) return;

  const names = [...descriptions.keys()];
  const ticked = new Set([...(earlier?.ticked ?? found.suggested)].filter((name) => descriptions.has(name)));
  const chances = new Map(Object.entries(found.marginals));
  const score = (name) => 2 * ticked.has(name) + (found.labels?.includes(name) ?? 0) + (chances.get(name) ?? 0);
  // A short list keeps its order, so that each label keeps its key.
  const first = names.length <= KEYED ? names : names.sort((a, b) => score(b) - score(a)).slice(0, Math.max(KEYED, ticked.size));
  const known = new Map([...(earlier?.known ?? [])].filter(([name]) => descriptions.has(name)));
  row = { id: found.id, was: task.suspects ? found.labels : null, ticked, known, first };
  row.awaitsModel = !chances.size && !ticked.size && !found.labels;

  const cells = Object.entries(found.features).filter(([, value]) => value !== null && value !== "");
  const texts = cells.map(([name, value]) => [name, typeof value === "object" ? JSON.stringify(value) : String(value)]);
  const longest = Math.max(0, ...texts.map(([, text]) => text.length));
  $("#row").replaceChildren(
    ...texts.map(([name, text]) => {
      const className = text.length > SHORT_TEXT || text.length === longest ? "main" : "";
      return element("div", { className }, element("dt", {}, name), element("dd", { dir: "auto" }, text));
    }),
  );
  $("#row").dataset.id = found.id;
  $("#place").textContent = `Row ${found.id}` + (task.suspects ? `: suspect ${suspect + 1} of ${task.suspects.length}` : "");
  $("#stored").hidden = !found.labels;
  $("#stored").replaceChildren(
    found.labels?.length ? "It has: " : "It has no label.",
    ...(found.labels ?? []).map((name) => element("span", { className: "tag" }, name)),
  );
  search.value = "";
  search.hidden = descriptions.size <= KEYED;
  draw();
  if (desk.getBoundingClientRect().top < 0) desk.scrollIntoView();
}

const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().trim();

// By the whole name, its start, any part of it, and then by the description.
function matches() {
  const typed = plain(search.value);
  const rank = (name) => [plain(name) === typed, plain(name).startsWith(typed), plain(name).includes(typed), plain(descriptions.get(name)).includes(typed)].indexOf(true);
  const ranked = [...descriptions.keys()].map((name) => [rank(name), name]).filter(([place]) => place >= 0);
  return ranked.sort(([a], [b]) => a - b).map(([, name]) => name);
}

function draw(changed = []) {
  const isSearching = search.value.trim() !== "";
  const first = isSearching ? matches() : row.first;
  const others = isSearching ? [] : [...descriptions.keys()].filter((name) => !first.includes(name)).sort(new Intl.Collator().compare);
  const focused = document.activeElement.value;
  const hadFocus = document.activeElement.type === "checkbox";

  function choice(name, key) {
    const box = element("input", { type: "checkbox", value: name, checked: row.ticked.has(name), onchange: () => tick(name) });
    const className = [row.known.has(name) && "known", changed.includes(name) && "changed"].filter(Boolean).join(" ");
    return element("label", { className, title: descriptions.get(name) }, box, element("bdi", {}, name), key ? element("kbd", { ariaHidden: "true" }, key) : "");
  }
  const keyOf = (place) => (isSearching ? place === 0 && "Enter" : place < KEYED && String(place + 1));
  $("#first").replaceChildren(...first.slice(0, MOST_SHOWN).map((name, place) => choice(name, keyOf(place))));
  $("#others").replaceChildren(...others.slice(0, MOST_SHOWN).map((name) => choice(name)));
  if (hadFocus) ([...desk.querySelectorAll(".choices input")].find((box) => box.value === focused) ?? $("#row")).focus();

  const list = (isOn) => changed.filter((name) => row.ticked.has(name) === isOn).join(", ");
  const unseen = Math.max(first.length, others.length) - MOST_SHOWN;
  $("#hint").textContent = [
    list(true) && `The model also ticked ${list(true)}.`,
    list(false) && `The model unticked ${list(false)}.`,
    row.awaitsModel && !row.known.size && "There are no suggestions yet.",
    isSearching && !first.length && "No label matches.",
    unseen > 0 && `Type to find the other ${unseen.toLocaleString()}.`,
  ].filter(Boolean).join(" ");
  const count = row.ticked.size;
  $("#confirm span").textContent = count ? `Confirm ${count} label${count === 1 ? "" : "s"}` : "None applies";
}

// Keys. Letters always search, so the others are digits, arrows and Enter.

search.addEventListener("input", () => row && draw());

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const { key, target } = event;
  if (key === "Enter" && target.matches("a, button, summary")) return;
  const isSearching = search.value.trim() !== "";
  const button = isSearching ? null : { Enter: "#confirm", ArrowRight: "#skip", ArrowLeft: "#undo" }[key];
  let label;
  if (isSearching && key === "Enter") [label] = matches();
  else if (target !== search && !isSearching && /^[1-9]$/.test(key)) label = row?.first[key - 1];

  if (button || label !== undefined) {
    event.preventDefault();
    if (event.repeat) return; // a key that is held down would answer rows unseen
    if (button) $(button).click();
    else tick(label);
  } else if (key === "Escape" && row) {
    search.value = "";
    search.blur();
    draw();
  } else if (key.length === 1 && key !== " " && target !== search && !search.hidden) {
    if (key === "/") event.preventDefault(); // which lets a search start with a digit
    search.focus();
  }
});

for (const warning of JSON.parse(sessionStorage.getItem(`warnings of ${task.dataset}`)) ?? []) {
  $("#warnings").append(element("p", { className: "note aside" }, warning));
}
sessionStorage.removeItem(`warnings of ${task.dataset}`);
setInterval(() => document.hidden || retrain().catch(() => {}), REFRESH_MS);
attempt(desk, async () => {
  takeLabels(await call("GET", path));
  await advance();
});
