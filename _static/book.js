// What the theme does not do: fit tables and equations to a phone, close its drawers, enlarge
// figures, and rank the task pages first in a search.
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

function button(text, action) {
  const node = Object.assign(document.createElement("button"), {textContent: text, onclick: action});
  node.className = "study-button";
  return node;
}

// Show a figure over the page, large enough to read. On a phone it scrolls.
function enlarge(image) {
  const dialog = document.createElement("dialog"), scroller = document.createElement("div");
  dialog.className = "study-enlarged";
  dialog.ariaLabel = "Enlarged figure";
  scroller.append(Object.assign(new Image(), {src: image.src, alt: image.alt}));
  dialog.append(button("Close", () => dialog.close()), scroller);
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}

// The pages of the menu's part "Tasks" come before all other results. Among them, a page whose
// title has the query comes first, and a tie goes to the page that is earlier in the menu.
function rankTasksFirst() {
  const captions = [...document.querySelectorAll("nav.bd-links .caption")];
  const part = captions.find((caption) => caption.textContent.trim() === "Tasks");
  const links = [...(part?.nextElementSibling.querySelectorAll("a") ?? [])];
  const query = new URLSearchParams(location.search).get("q")?.trim().toLowerCase();
  Scorer.score = ([page, , , , score]) => {  // Sphinx's own scores are at most 100
    const place = links.findIndex((link) => link.getAttribute("href") === `${page}.html`);
    if (place < 0) return score;
    const inTitle = links[place].textContent.toLowerCase().includes(query);
    return score + (inTitle ? 2000 : 1000) - place / links.length;
  };
}

// This listens on the document, and not the window, so that it runs before the search starts.
document.addEventListener("DOMContentLoaded", () => {
  if (window.Scorer) rankTasksFirst();
  for (const image of document.querySelectorAll("article img:not(a img, button img)")) {
    image.classList.add("study-enlargeable");
    image.onclick = () => enlarge(image);
    image.after(button("Enlarge", image.onclick));
  }
});
