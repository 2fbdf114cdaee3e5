// The review page's rows and keys. ratings.js keeps the ratings.
const [list, bar, initials, count, last, template] = ["scans", "bar", "rater", "count", "last", "row"].map((id) =>
  document.getElementById(id),
);
const STATES = { unsaved: "unsaved", saved: "saved, not yet read by adflow" };
const undoSteps = [];
let rater = localStorage.getItem(`${PREFIX}rater`) ?? "";
let current = 0;
// How far the page was scrolled when that scan was chosen. A click can choose one that is only partly in view.
let chosenAt = 0;
// The scan that a key has just rated, until the rater goes elsewhere. R gives the reason for that one.
let justRated = null;
// Edits that no row shows: those under other initials, and those of scans that have left the page.
let unsavedElsewhere = 0;

const isSettled = (row) => stored[row.scan]?.some((other) => !other.rater && !other.lapsed);
const isRated = (row) => row.own.verdict || isSettled(row);

function othersSay(row) {
  const own = storedBy(row.scan, rater);
  const others = (stored[row.scan] ?? []).filter((other) => other.verdict && !other.lapsed && other !== own);
  const said = others.map(
    (other) => `${other.rater || "Settled in ratings.tsv"}: ${other.verdict}${other.reason && ` (${other.reason})`}.`,
  );
  const verdicts = new Set([row.own, ...others].map((rating) => rating.verdict).filter(Boolean));
  const outcome = isSettled(row) ? "Only the row in ratings.tsv counts." : "The raters disagree, and the worse verdict counts.";
  return [...said, verdicts.size > 1 ? outcome : ""].join(" ").trim();
}

function show(row) {
  const part = (selector) => row.element.querySelector(selector);
  const { verdict, reason, state } = (row.own = ownRating(row, rater));
  for (const button of row.element.querySelectorAll("button")) button.ariaPressed = button.value === verdict;
  part("input").value = reason;
  Object.assign(part(".state"), { textContent: STATES[state] ?? "", className: `state ${state ?? ""}` });
  part(".others").textContent = othersSay(row);
}

function refresh(changed = rows) {
  changed.forEach(show);
  const [unsaved, saved] = Object.keys(STATES).map((state) => rows.filter(({ own }) => own.state === state).length);
  if (changed === rows) unsavedElsewhere = allEdits().filter((edit) => !edit.file).length - unsaved;
  const parts = [
    `${rows.filter(isRated).length} of ${rows.length} rated`,
    unsaved && `${unsaved} ${STATES.unsaved}`,
    unsavedElsewhere && `${unsavedElsewhere} unsaved under other initials or of other scans`,
    saved && `${saved} ${STATES.saved}`,
  ];
  count.textContent = parts.filter(Boolean).join("; ");
  count.className = unsaved || unsavedElsewhere ? "unsaved" : "";
}

function change(row, rating, isNewStep = true) {
  if (isNewStep) undoSteps.push({ row, rating: row.own, edit: readEdit(row.scan, rater), save: lastSave() });
  record(row, rater, rating);
  refresh([row]);
}

function rate(row, verdict) {
  if (row.final && ["pass", "warn"].includes(verdict)) {
    last.textContent = `${row.scan} cannot be passed: ${row.final}.`;
    return false;
  }
  const keepsReason = verdict && [verdict, ""].includes(row.own.verdict);
  if (verdict || row.own.verdict || row.own.reason) change(row, { verdict, reason: keepsReason ? row.own.reason : "" });
  last.textContent = `${row.scan}: ${verdict || "not rated"}`;
  return true;
}

// What has been saved cannot be taken back, so then a new edit restores the earlier rating.
function undo() {
  if (!undoSteps.length) return;
  const { row, rating, edit, save } = undoSteps.pop();
  if (save !== lastSave()) record(row, rater, rating);
  else if (edit) writeEdit({ ...edit, rater });
  else dropEdit({ scan: row.scan, rater });
  refresh([row]);
  go(row.index);
  last.textContent = `Undone. ${row.scan}: ${row.own.verdict || "not rated"}`;
}

function save() {
  if (rater) {
    sign(rater);
    last.textContent = `Saved as ${download(rater)}. Put it into the folder of this page.`;
    refresh();
  } else {
    last.textContent = "Type your initials and press Enter, then save again.";
    initials.focus();
  }
}

function changeRater() {
  if (rater) undoSteps.length = 0;
  rater = initials.value.trim();
  localStorage.setItem(`${PREFIX}rater`, rater);
  sign(rater);
  refresh();
}

function go(index, scroll = true) {
  if (!rows[index]) return;
  rows[current].element.removeAttribute("aria-current");
  [current, justRated] = [index, null];
  rows[current].element.setAttribute("aria-current", "true");
  sessionStorage.setItem(`${PREFIX}place`, rows[current].scan);
  if (scroll) bringIntoView(rows[current]);
  chosenAt = scrollY;
}

function bringIntoView({ element }) {
  element.style.scrollMarginTop = `${bar.offsetHeight + 4}px`;
  element.scrollIntoView({ block: "start" });
}

// How much of a scan is on the screen, as a share of what could be.
function shareInView({ element }) {
  const { top, bottom, height } = element.getBoundingClientRect();
  const seen = Math.min(bottom, innerHeight) - Math.max(top, bar.getBoundingClientRect().bottom);
  return seen / Math.min(height, innerHeight - bar.offsetHeight);
}

// However the page was scrolled, the keys act on the scan in view.
function followView() {
  if (!rows.length || shareInView(rows[current]) > 0.95) return;
  const middle = [innerWidth / 2, (bar.getBoundingClientRect().bottom + innerHeight) / 2];
  const row = document.elementFromPoint(...middle)?.closest(".scan")?.row;
  if (row && shareInView(row) > shareInView(rows[current])) go(row.index, false);
}

// Chromium ignores loading="lazy" in a page from the disk, and would read every picture at once.
const FIRST_PICTURES = 5;
const nearby = new IntersectionObserver(
  (entries) => entries.filter((entry) => entry.isIntersecting).forEach(({ target }) => showPicture(target.row)),
  { rootMargin: "200%" },
);

function showPicture(row) {
  row.element.querySelector("img").src = row.picture.split("/").map(encodeURIComponent).join("/");
  nearby.unobserve(row.element);
}

function build(row, index) {
  const element = template.content.firstElementChild.cloneNode(true);
  const part = (selector) => element.querySelector(selector);
  element.row = Object.assign(row, { element, index });
  Object.assign(part("a"), { textContent: row.scan, href: encodeURIComponent(row.report) });
  Object.assign(part(".verdict"), { textContent: `adflow: ${row.automatic}`, className: `verdict ${row.automatic}` });
  const said = [row.reasons, row.outlying && `outlying: ${row.outlying}`, row.final && `It cannot be passed: ${row.final}`];
  part(".said").textContent = said.filter(Boolean).join("; ");
  if (!row.picture) part("img").remove();
  else if (index < FIRST_PICTURES) showPicture(row);
  else nearby.observe(element);
  for (const button of element.querySelectorAll("button")) button.disabled = !!row.final && button.value !== "fail";
  element.addEventListener("click", ({ target }) => {
    go(index, false);
    if (target.matches("button")) rate(row, target.value);
  });
  let isFirstLetter = true; // A reason is undone as a whole.
  part("input").addEventListener("blur", () => (isFirstLetter = true));
  part("input").addEventListener("input", ({ target }) => {
    change(row, { verdict: row.own.verdict, reason: target.value }, isFirstLetter);
    isFirstLetter = false;
  });
  return element;
}

// If too little of the scan is on the screen, the key only brings it there.
const inView = (action) => (event) => {
  if (shareInView(rows[current]) < 0.4) go(current);
  else if (!event.repeat) action(rows[current]);
};

const rateAndMove = (verdict) =>
  inView((row) => {
    if (!rate(row, verdict)) return;
    go(current + 1);
    justRated = row;
  });

function typeReason() {
  go(justRated?.index ?? current);
  rows[current].element.querySelector("input").focus({ preventScroll: true });
}

function nextUnrated() {
  const after = [...rows.slice(current + 1), ...rows];
  go(after.find((row) => !isRated(row))?.index);
}

const KEYS = {
  p: rateAndMove("pass"),
  w: rateAndMove("warn"),
  f: rateAndMove("fail"),
  u: inView((row) => rate(row, "")),
  r: typeReason,
  z: undo,
  j: () => go(current + 1),
  k: () => go(current - 1),
  arrowdown: () => go(current + 1),
  arrowup: () => go(current - 1),
  n: nextUnrated,
  s: save,
};

addEventListener("keydown", (event) => {
  const name = event.key.toLowerCase();
  if (event.target.matches?.("input")) {
    if (["enter", "escape"].includes(name)) event.target.blur();
    // The reason completes a rating, so the next key is for the next scan.
    if (name === "enter" && event.target !== initials && rows[current].own.verdict) go(current + 1);
  } else if (KEYS[name] && rows.length && (name === "z" || !(event.ctrlKey || event.metaKey || event.altKey))) {
    event.preventDefault();
    if (scrollY !== chosenAt) followView();
    KEYS[name](event);
  }
});
// A button that kept the focus would be pressed again by Space or Enter, wherever its scan then is.
addEventListener("click", ({ target }) => target.matches("button") && target.blur());
addEventListener("scroll", followView);
addEventListener("resize", followView);
// Another tab may have rated meanwhile. One event comes for each item, so they are gathered.
let pending;
addEventListener("storage", () => {
  clearTimeout(pending);
  pending = setTimeout(refresh, 20);
});
addEventListener("pageshow", ({ persisted }) => persisted && refresh());
initials.value = rater;
initials.addEventListener("change", changeRater);
document.getElementById("save").addEventListener("click", save);
document.getElementById("undo").addEventListener("click", undo);

forgetWhatWasRead();
list.append(...rows.map(build));
refresh();
// Rows that are not yet drawn have a guessed height, so the browser would come back to another scan.
history.scrollRestoration = "manual";
const placeName = sessionStorage.getItem(`${PREFIX}place`);
const place = Math.max(0, rows.findIndex((row) => row.scan === placeName));
go(place, place > 0);
