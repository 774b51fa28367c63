// Clicking a column heading sorts its table: ascending, then descending, then in the original order.
const collator = new Intl.Collator("en", { numeric: true });
const NEXT_ORDER = { none: "ascending", ascending: "descending" };

// Returns the cell's number or text, or null if the value is missing.
function getSortKey(cell) {
  const text = cell.firstChild?.textContent.trim() ?? "";
  if (!cell.classList.contains("numeric")) return text === "–" ? null : text;
  const number = parseFloat(text.replaceAll(",", "").replace("−", "-"));
  return Number.isNaN(number) ? null : number;
}

function sortRows(rows, columnIndex, order) {
  const sign = order === "ascending" ? 1 : -1;
  return rows
    .map((row) => ({ row, key: getSortKey(row.cells[columnIndex]) }))
    .sort(({ key: a }, { key: b }) => {
      if (a === null || b === null) return (a === null) - (b === null); // Missing values always sort last.
      return sign * (typeof a === "number" ? a - b : collator.compare(a, b));
    })
    .map(({ row }) => row);
}

for (const table of document.querySelectorAll("table")) {
  const body = table.tBodies[0];
  const rows = [...body.rows];
  const headings = rows.length > 1 ? [...table.tHead.rows[0].cells] : [];
  for (const [columnIndex, heading] of headings.entries()) {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    heading.addEventListener("click", () => {
      const order = NEXT_ORDER[heading.getAttribute("aria-sort") ?? "none"];
      for (const otherHeading of headings) otherHeading.removeAttribute("aria-sort");
      if (order) heading.setAttribute("aria-sort", order);
      for (const row of order ? sortRows(rows, columnIndex, order) : rows) body.append(row);
    });
  }
}
