// A rater's ratings. `stored` holds each rater's latest rows, by scan, as adflow read them from `files`.
// Later edits stay in the browser until adflow has read them too. Each has its own item, so that two tabs
// do not undo each other's. An edit is a row, and once it has been saved, `file` names the first save that had it.
const PREFIX = `adflow-ratings-${key}-${location.pathname}\t`;
const COLUMNS = ["scan", "verdict", "reason", "rater", "time", "fingerprint"];
const NO_RATING = { verdict: "", reason: "" };
// As in rating_files.py: "A.N." and "an" are one rater.
const raterKey = (rater) => rater.normalize("NFKC").toLowerCase().replace(/[^\p{L}\p{N}]/gu, "") || rater;
const isSameRater = (one, other) => raterKey(one) === raterKey(other);
const itemName = (scan, rater) => `${PREFIX}edit\t${scan}\t${raterKey(rater)}`;
const readEdit = (scan, rater) => JSON.parse(localStorage.getItem(itemName(scan, rater)));
const writeEdit = (edit) => localStorage.setItem(itemName(edit.scan, edit.rater), JSON.stringify(edit));
const dropEdit = (edit) => localStorage.removeItem(itemName(edit.scan, edit.rater));
const lastSave = () => localStorage.getItem(`${PREFIX}save`);

function allEdits() {
  const names = Object.keys(localStorage).filter((name) => name.startsWith(`${PREFIX}edit\t`));
  return names.map((name) => JSON.parse(localStorage.getItem(name)));
}

// A stored row without a rater is nobody's own.
const storedBy = (scan, rater) => (stored[scan] ?? []).find((row) => rater && isSameRater(row.rater, rater));

// Once adflow has read a save, the files alone count, whatever has been done to them since.
function forgetWhatWasRead() {
  const edits = allEdits();
  const storedTime = (edit) => storedBy(edit.scan, edit.rater)?.time ?? "";
  const read = new Set([...files, ...edits.filter((edit) => storedTime(edit) === edit.time).map((edit) => edit.file)]);
  edits.filter((edit) => (edit.file && read.has(edit.file)) || storedTime(edit) >= edit.time).forEach(dropEdit);
}

function ownRating(row, rater) {
  const [edit, saved] = [readEdit(row.scan, rater), storedBy(row.scan, rater)];
  if (edit && row.same_input.includes(edit.fingerprint)) return { ...edit, state: edit.file ? "saved" : "unsaved" };
  return saved && !saved.lapsed ? saved : NO_RATING;
}

// A change is later than the rating that it replaces, even if this computer's clock is behind.
function record(row, rater, { verdict, reason }) {
  const earlier = [readEdit(row.scan, rater), storedBy(row.scan, rater)].filter((rating) => rating?.time);
  const time = new Date(Math.max(Date.now(), ...earlier.map((rating) => Date.parse(rating.time) + 1)));
  writeEdit({ scan: row.scan, verdict, reason, rater, time: time.toISOString(), fingerprint: row.same_input[0] });
}

// What was rated before any initials were typed belongs to the first that are.
function sign(rater) {
  const unsigned = allEdits().filter((edit) => !edit.rater);
  unsigned.forEach(dropEdit);
  unsigned.forEach((edit) => writeEdit({ ...edit, rater }));
}

// As adflow writes its own tables: a spreadsheet must not take a reason for a formula.
function cell(text) {
  const plain = text.replace(/\s+/g, " ").trim().replace(/^(?='*\s*[=+@-])/, "'") || "n/a";
  return plain.includes('"') ? `"${plain.replaceAll('"', '""')}"` : plain;
}

// The browser's edits, and the rater's other rows with their own times, which can therefore overrule nothing.
function table(rater) {
  const kept = Object.keys(stored)
    .map((scan) => ({ scan, ...storedBy(scan, rater) }))
    .filter((row) => row.time && !readEdit(row.scan, rater));
  const lines = [...allEdits(), ...kept].map((row) => COLUMNS.map((column) => cell(row[column])).join("\t"));
  return [COLUMNS.join("\t"), ...lines.sort(), ""].join("\n");
}

// Each save has a name of its own, so that it cannot replace another. Returns that name.
function download(rater) {
  const when = new Date().toISOString().replace(/[-:Z]/g, "").replace(/[T.]/g, "-");
  const file = `ratings_${rater.replace(/[^\p{L}\p{N}]/gu, "")}_${when}.tsv`;
  const href = URL.createObjectURL(new Blob([table(rater)], { type: "text/tab-separated-values" }));
  Object.assign(document.createElement("a"), { href, download: file }).click();
  allEdits().forEach((edit) => writeEdit({ file, ...edit }));
  localStorage.setItem(`${PREFIX}save`, file);
  return file;
}
