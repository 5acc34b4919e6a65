// The overview's form, which makes a dataset of a file and a list of labels.

const fields = $("#start form").elements;
const MOST_PREVIEWED = 20;

// Pairs of a name and a description. Two columns pasted from a spreadsheet have a tab between.
function typedLabels() {
  const text = fields.labels.value.trim();
  const separator = text.includes("\t") ? /\t/ : /:\s/;
  const isOneList = !text.includes("\n") && !separator.test(text);
  return text
    .split(isOneList ? /[,;|]/ : "\n")
    .map((line) => {
      const [name] = line.split(separator);
      return [name.trim(), line.slice(name.length + 1).trim()];
    })
    .filter(([name]) => name);
}

fields.labels.addEventListener("input", () => {
  const names = typedLabels().map(([name]) => name);
  const tags = names.slice(0, MOST_PREVIEWED).map((name) => element("span", { className: "tag" }, name));
  const count = names.length ? `${names.length} label${names.length === 1 ? "" : "s"}:` : "";
  $("#typed-labels").replaceChildren(element("small", {}, count), ...tags, names.length > tags.length ? "…" : "");
});

fields.file.addEventListener("change", () => {
  const [stem] = (fields.file.files[0]?.name ?? "").toLowerCase().normalize("NFKD").split(".");
  const name = stem.replace(/\p{M}/gu, "").replace(/[^a-z0-9_]+/g, "-").replace(/^[^a-z]+|-$/g, "");
  fields.name.value ||= name.slice(0, 64) || "rows";
});

actions.start = async () => {
  const name = fields.name.value;
  const labels = typedLabels();
  const names = new Set();
  for (const [label] of labels) {
    if (names.has(label)) throw new Error(`“${label}” is listed twice. A name cannot hold a colon before a space.`);
    names.add(label);
  }
  const isTaken = await call("GET", `datasets/${name}`).catch((error) => (error.status === 404 ? false : Promise.reject(error)));
  if (isTaken) throw new Error(`There is a dataset named ${name} already. Open it below, or choose another name.`);

  const form = new FormData();
  form.set("label_descriptions", JSON.stringify(Object.fromEntries(labels)));
  if (fields.label_columns.value.trim()) {
    form.set("label_columns", fields.label_columns.value.trim());
    form.set("label_values", JSON.stringify({ "": "unknown" }));
  }
  for (const column of fields.ignore_columns.value.split(",")) {
    if (column.trim()) form.append("ignore_columns", column.trim());
  }
  form.set("file", fields.file.files[0]);
  const { warnings } = await call("POST", `datasets/${name}/rows`, form);
  await call("POST", `datasets/${name}/draft`, {
    encoder: fields.encoder?.value || undefined,
    rules: fields.rules.value ? JSON.parse(fields.rules.value) : undefined,
  });
  const worthTelling = warnings.filter((warning) => !warning.includes("`id_column`")); // this page never asks for ids
  sessionStorage.setItem(`warnings of ${name}`, JSON.stringify(worthTelling));
  location.assign(`datasets/${name}/labelling`);
};
