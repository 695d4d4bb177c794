// Fits tables and formulas to the article's width. layout.css has the classes that this script sets.
{
  const MIN_FORMULA_PX = 12;
  const isOverflowing = (table) => table.offsetWidth > table.parentElement.clientWidth + 1;

  // Copies each column's header into its cells. Explicit roles keep a stacked table a table for screen readers.
  function labelCells(table) {
    if (table.role) return;
    table.role = "table";
    for (const group of table.querySelectorAll("thead, tbody")) group.role = "rowgroup";
    const headers = table.tHead?.rows[0].cells ?? [];
    const longColumns = new Set([...table.querySelectorAll("td.long-cell")].map((cell) => cell.cellIndex));
    for (const row of table.rows) {
      row.role = "row";
      for (const cell of row.cells) {
        cell.role = row.parentElement === table.tHead ? "columnheader" : "cell";
        cell.classList.toggle("long-column", longColumns.has(cell.cellIndex));
        const header = headers[cell.cellIndex];
        if (cell.role === "columnheader" || !cell.textContent.trim()) continue;
        const value = Object.assign(document.createElement("div"), { className: "cell-value" });
        value.append(...cell.childNodes);
        cell.append(value);
        if (!header?.textContent.trim()) continue;
        const label = Object.assign(document.createElement("div"), { className: "cell-label", ariaHidden: "true" });
        label.append(...header.cloneNode(true).childNodes);
        for (const link of label.querySelectorAll("a")) link.tabIndex = -1;
        cell.prepend(label);
      }
    }
  }

  // Each pass measures every table before it changes any, so it costs one layout of the page.
  function fitTables() {
    const tables = [...document.querySelectorAll(".bd-article table.table")];
    for (const table of tables) table.classList.remove("compact", "wrapped", "stacked");
    for (const className of ["compact", "wrapped"]) {
      for (const table of tables.filter(isOverflowing)) table.classList.add(className);
    }
    for (const table of tables.filter(isOverflowing)) {
      labelCells(table);
      table.classList.remove("compact", "wrapped");
      table.classList.add("stacked");
    }
  }

  // Scales down a formula with an unbreakable part, such as a fraction or a matrix, that is wider than its line.
  function fitFormulas() {
    const formulas = [...document.querySelectorAll(".bd-article .formula.long")];
    for (const formula of formulas) formula.style.fontSize = "";
    const sizes = formulas.map((formula) => {
      const widths = [...formula.querySelectorAll(".katex-base")].map((base) => base.offsetWidth);
      const scale = (formula.closest("p, div, li, dd").clientWidth - 4) / Math.max(...widths);
      return scale > 0 && scale < 1 && scale * parseFloat(getComputedStyle(formula).fontSize);
    });
    formulas.forEach((formula, index) => {
      if (sizes[index]) formula.style.fontSize = `${Math.max(sizes[index], MIN_FORMULA_PX)}px`;
    });
  }

  function fitArticle() {
    fitTables();
    fitFormulas();
  }

  let frame;
  function scheduleFit() {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(fitArticle);
  }

  fitArticle(); // before the browser scrolls to the URL's anchor
  let fittedWidth;
  new ResizeObserver(([{ contentRect }]) => {
    if (contentRect.width !== fittedWidth) scheduleFit();
    fittedWidth = contentRect.width;
  }).observe(document.querySelector(".bd-article-container"));
  document.fonts.addEventListener("loadingdone", scheduleFit);
  addEventListener("toggle", scheduleFit, { capture: true });
}
