// A dataset's page: changing its labels, adding rows, and starting jobs on it.

const name = $("#summary").dataset.name;
const path = `datasets/${name}`;
const dialog = $("dialog");
const MOST_SUSPECTS = 25;

// Gives null if cancelled. With `text`, the person can change that, and it is given back.
async function ask(question, verb, text) {
  const field = $("input", dialog);
  $("#question").textContent = question;
  $(".primary", dialog).textContent = verb;
  field.hidden = field.disabled = text === undefined;
  field.value = text ?? "";
  dialog.returnValue = "";
  dialog.showModal();
  field.select();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  return dialog.returnValue ? field.value.trim() : null;
}

async function changeLabels(changes, said) {
  await call("PATCH", `${path}/labels`, changes);
  if ($("#curve")) await call("POST", `${path}/draft`, {}); // the scores are of the old labels
  await refresh();
  notify(said, "succeeded");
}

async function startJob(route, fields) {
  await call("POST", `${route}?wait=0`, { dataset: name, ...JSON.parse($("#summary").dataset.recipe), ...fields });
  await refresh();
}

const labelOf = (button) => JSON.parse(button.closest("tr").dataset.label);
const folded = (label) => label.normalize("NFKC").toLowerCase();

Object.assign(actions, {
  async rename(button) {
    const old = labelOf(button);
    const typed = await ask(`A new name for “${old}”. Another label's name merges the two.`, "Rename", old);
    if (!typed || typed === old) return;
    const twin = (await call("GET", path)).labels.find((label) => label !== old && folded(label) === folded(typed));
    if (twin && (await ask(`Merge “${old}” into “${twin}”? They cannot be told apart afterwards.`, "Merge")) === null) return;
    await changeLabels({ rename: { [old]: twin ?? typed } }, `“${old}” is now “${twin ?? typed}”.`);
  },
  async remove(button) {
    const label = labelOf(button);
    if ((await ask(`Take “${label}” off every row? The rows stay.`, "Remove")) === null) return;
    await changeLabels({ remove: [label] }, `Removed “${label}”.`);
  },
  async addLabel(form) {
    const { label, description } = form.elements;
    await changeLabels({ add: { [label.value.trim()]: description.value.trim() } }, `Added “${label.value.trim()}”.`);
    form.reset();
  },
  lock: (button) => changeLabels({ locked: JSON.parse(button.value) }, ""),
  async addRows(form) {
    const { rows, warnings } = await call("POST", `${path}/rows`, new FormData(form));
    form.reset();
    await refresh();
    notify([`There are now ${rows.toLocaleString()} rows.`, ...warnings].join(" "));
  },
  train: () => startJob("train", { name }),
  audit: () => startJob("audit", { limit: MOST_SUSPECTS }),
});
