// What the theme does not do on a phone: fit tables and equations, and close its drawers.
const overflows = (node) => node.scrollWidth > node.clientWidth + 1;

// A section's cells by row and column. One that spans several places is in each of them.
function grid(section) {
  const places = [...section.rows].map(() => []);
  [...section.rows].forEach((row, r) => {
    for (const cell of row.cells) {
      let c = 0;
      while (places[r][c]) c++;
      for (const line of places.slice(r, r + cell.rowSpan)) {
        for (let across = 0; across < cell.colSpan; across++) line[c + across] = cell;
      }
    }
  });
  return places;
}

// Give each cell its column's heading, and each row the labels that it shares with those above.
function label(table) {
  const headings = grid(table.tHead), body = table.tBodies[0];
  grid(body).forEach((cells, r) => {
    const row = body.rows[r];
    cells.forEach((cell, c) => {
      const words = new Set(headings.map((line) => line[c]?.textContent.trim()).filter(Boolean));
      cell.dataset.label = [...words].join(", ");
    });
    const shared = cells.filter((cell) => cell.parentElement !== row).map((c) => c.cloneNode(true));
    shared.forEach((copy) => copy.classList.add("repeated"));
    row.prepend(...shared);
  });
}

function fit(tables) {
  for (const table of tables) {
    table.classList.remove("stacked");
    const cramped = [...table.rows].some((row) => row.cells.length > 2 && row.offsetHeight > 130);
    table.classList.toggle("stacked", innerWidth < 768 && (cramped || overflows(table.parentElement)));
  }
  for (const box of document.querySelectorAll("article div.math")) {
    box.style.fontSize = "";
    const width = box.querySelector("mjx-math")?.getBoundingClientRect().width;
    if (width > box.clientWidth) box.style.fontSize = `${(98 * box.clientWidth) / width}%`;
  }
}

addEventListener("load", async () => {
  const tables = [...document.querySelectorAll("article table:has(thead):has(tbody)")];
  tables.forEach(label);
  await window.MathJax?.startup?.promise;
  fit(tables);
  let width = innerWidth;  // a phone also resizes when it scrolls, but only in height
  addEventListener("resize", () => width !== (width = innerWidth) && fit(tables));
  document.documentElement.classList.add("fitted");
});

addEventListener("click", (event) => event.target.closest("a[href]")?.closest("dialog")?.close());
