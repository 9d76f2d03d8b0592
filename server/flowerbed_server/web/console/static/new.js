// The form for a new experiment. It uses `API`, `byId`, `send` and `tell` from console.js.
"use strict";

const MOST_BYTES = 70e6; // as base64 this is within the service's highest limit
const RUNNABLE = /\.ya?ml$|(^|\/)pyproject\.toml$/i;

let chosen = new Map(); // the user's files, by relative path
let isEdited = false;
let key; // the same key queues a job only once, however often it is sent
let isBusy = false;

function changed() {
  key = crypto.getRandomValues(new Uint32Array(4)).join("-");
  byId("plan").replaceChildren();
  tell(byId("refusal"), "");
}

function showExample() {
  chosen = new Map();
  byId("choosing").hidden = true;
  byId("text").value = byId("example").selectedOptions[0].dataset.text;
}

async function textOf(path) {
  const bytes = new Uint8Array(await chosen.get(path).arrayBuffer());
  const encoding = { 255: "utf-16le", 254: "utf-16be" }[bytes[0]] ?? "utf-8";
  return new TextDecoder(encoding).decode(bytes);
}

async function showFile() {
  byId("text").value = await textOf(byId("file").value);
  isEdited = false;
}

async function openFiles(input) {
  const named = [...input.files].map((file) => [file.webkitRelativePath.replace(/^[^/]*\//, "") || file.name, file]);
  const files = new Map(named.filter(([path]) => !/(^|\/)(\.|__pycache__\/)/.test(path)));
  input.value = ""; // so that the same file can be opened again
  const runnable = [...files.keys()].filter((path) => RUNNABLE.test(path)).sort();
  if (!runnable.length) throw new Error("None of these is a YAML file or a pyproject.toml. Choose an experiment, a sweep or an app.");
  if ([...files.values()].reduce((sum, file) => sum + file.size, 0) > MOST_BYTES) {
    throw new Error("These files are too large to send. Keep data in the lab's data folders.");
  }
  chosen = files;
  byId("example").value = "";
  byId("file").replaceChildren(...runnable.map((path) => new Option(path)));
  if (!input.webkitdirectory) {
    // Whoever picks a sweep and its base means to run the sweep.
    const texts = await Promise.all(runnable.map(textOf));
    byId("file").selectedIndex = Math.max(0, texts.findIndex((text) => /^base\s*:/m.test(text)));
  }
  byId("sent").textContent = files.size > 1 ? `All ${files.size} files are sent with it.` : "";
  byId("choosing").hidden = false;
  await showFile();
}

const base64 = (blob) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error(`${blob.name} has changed or gone. Open it again.`));
    reader.readAsDataURL(blob);
  });

async function submission() {
  const overrides = byId("overrides").value.split("\n").map((line) => line.trim()).filter(Boolean);
  const common = { on: byId("draft").elements.on.value, overrides, key };
  if (!chosen.size) return { ...common, file: `${byId("example").value}.yaml`, text: byId("text").value };
  // A file that was not edited goes as it was saved, whatever its encoding.
  const file = byId("file").value;
  const blobs = isEdited ? new Map([...chosen, [file, new Blob([byId("text").value])]]) : chosen;
  const files = await Promise.all([...blobs].map(async ([path, blob]) => [path, await base64(blob)]));
  return { ...common, file, files: Object.fromEntries(files) };
}

async function attempt(doing, work) {
  if (isBusy) return;
  isBusy = true;
  tell(byId("refusal"), "");
  tell(byId("working"), doing);
  byId("working").scrollIntoView({ block: "nearest" });
  try {
    await work();
  } catch (error) {
    tell(byId("refusal"), error.message);
    byId("refusal").focus();
  }
  tell(byId("working"), "");
  isBusy = false;
}

SUBMITS.draft = () =>
  attempt("Checking it, and rehearsing it in virtual time…", async () => {
    const asked = key;
    const plan = await (await send("POST", "/new/plan", await submission())).text();
    if (asked !== key) throw new Error("You changed it meanwhile. Ask for the plan again.");
    byId("plan").replaceChildren(...new DOMParser().parseFromString(plan, "text/html").body.childNodes);
    byId("plan").focus({ preventScroll: true });
    byId("plan").scrollIntoView();
  });

CLICKS.queue = CLICKS["queue-now"] = () =>
  attempt("Checking it, and adding it to the queue…", async () => {
    const job = await (await send("POST", `${API}/jobs`, await submission())).json();
    location.assign(`/queue/${job.id}`);
  });

byId("draft").addEventListener("input", ({ target }) => {
  changed();
  if (target.id === "text") isEdited = true;
  if (target.id === "example") showExample();
  if (target.id === "file") attempt("", showFile);
  if (target.type === "file") attempt("", () => openFiles(target));
});

addEventListener("pageshow", changed); // after Back, the same form is another job
showExample();
