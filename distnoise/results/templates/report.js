const table = document.getElementById("rows");
if (table) {
  const [search, action, count, more] = ["search", "action", "count", "more"].map((id) => document.getElementById(id));
  const body = table.tBodies[0];
  const rows = [...body.rows];
  const headings = [...table.tHead.rows[0].cells];
  const words = new Map(rows.map((row) => [row, [...row.cells].map((cell) => cell.textContent).join("\t").toLowerCase()]));
  const collator = new Intl.Collator(undefined, { numeric: true });
  let limit = Number(table.dataset.shown);

  function show() {
    const wanted = search.value.toLowerCase().split(/\s+/);
    let matches = 0;
    for (const row of rows) {
      const matching = wanted.every((word) => words.get(row).includes(word))
        && (!action.value || row.querySelector(".action").textContent === action.value);
      row.hidden = !matching || ++matches > limit;
    }
    count.textContent = `${Math.min(matches, limit)} of ${matches} shown`;
    more.hidden = matches <= limit;
  }

  function sortBy(heading) {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const compare = heading.className === "number" ? (a, b) => a - b : collator.compare;
    const text = (row) => row.cells[heading.cellIndex].textContent;
    const isBlank = (row) => ["", "nan"].includes(text(row));
    rows.sort((a, b) => isBlank(a) - isBlank(b) || sign * compare(text(a), text(b)));
    body.append(...rows);
    show();
  }

  headings.forEach((heading) => heading.addEventListener("click", () => sortBy(heading)));
  [search, action].forEach((control) => control.addEventListener("input", show));
  more.addEventListener("click", () => { limit *= 4; show(); });
  show();
}
