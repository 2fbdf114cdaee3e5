// Sorts and filters the table of scans. Only some rows are shown at once, as thousands are slow to lay out.
const STEP = 200;
const body = document.querySelector("#scans tbody");
const headers = [...document.querySelectorAll("#scans th")];
const [search, verdict, extra, more, count] = ["search", "verdict", "extra", "more", "count"].map((id) =>
  document.getElementById(id),
);
const collator = new Intl.Collator("en", { numeric: true });
const rows = [...body.rows].map((element) => ({
  element,
  text: [...element.cells].map((cell) => cell.textContent).join(" ").toLowerCase(),
}));

let sorted = null;

function show(limit = STEP) {
  const words = search.value.toLowerCase().split(/\s+/);
  const found = rows.filter(
    ({ element, text }) =>
      (!verdict.value || element.dataset.kind.split(" ").includes(verdict.value)) &&
      words.every((word) => text.includes(word)),
  );
  body.replaceChildren(...found.slice(0, limit).map((row) => row.element));
  count.textContent = `${found.length} of ${rows.length} scans`;
  more.hidden = found.length <= limit;
  body.parentElement.classList.toggle("whole", extra.checked);
  // Kept with the page's place in the history, so that Back returns to the same rows.
  history.replaceState({ search: search.value, verdict: verdict.value, extra: extra.checked, sorted, limit }, "");
}

// A number, a text, or null for an empty cell, which goes last in either direction.
function key(cell) {
  const text = (cell.dataset.rank ?? cell.textContent).trim().replace("−", "-");
  if (text === "" || text === "–") return null;
  return isNaN(text) ? text : Number(text);
}

function sortBy(column, sign) {
  const header = headers[column];
  sorted = [column, sign];
  for (const other of headers) other.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  for (const row of rows) row.key = key(row.element.cells[column]);
  rows.sort(({ key: a }, { key: b }) => {
    if (a === null || b === null) return (a === null) - (b === null);
    return sign * (typeof a === "number" && typeof b === "number" ? a - b : collator.compare(a, b));
  });
}

for (const header of headers) {
  header.addEventListener("click", () => {
    sortBy(header.cellIndex, header.ariaSort === "ascending" ? -1 : 1);
    show();
  });
}
for (const control of [search, verdict, extra]) control.addEventListener("input", () => show());
more.addEventListener("click", () => show(body.rows.length + 5 * STEP));
addEventListener("beforeprint", () => show(rows.length));

const before = history.state ?? { search: "", verdict: "", extra: false };
[search.value, verdict.value, extra.checked] = [before.search, before.verdict, before.extra];
if (headers[before.sorted?.[0]]) sortBy(...before.sorted);
show(before.limit);
