// Stacks the cells of each table that is wider than the page, under their column names.
function stackWideTables() {
  for (const table of document.querySelectorAll(".bd-article table:has(thead)")) {
    table.classList.remove("stacked");
    const width = Math.max(table.offsetWidth, table.scrollWidth);
    if (width <= table.parentElement.clientWidth + 1) continue;
    table.classList.add("stacked");
    for (const cell of table.querySelectorAll("tbody :is(th, td)")) {
      const names = [...table.tHead.rows].map((row) => row.cells[cell.cellIndex]?.textContent);
      cell.dataset.column = names.join(" ").trim();
    }
  }
}

addEventListener("DOMContentLoaded", () => {
  const article = document.querySelector(".bd-article");
  let articleWidth = article.clientWidth;
  stackWideTables();
  new ResizeObserver(() => {
    if (articleWidth === article.clientWidth) return;
    articleWidth = article.clientWidth;
    stackWideTables();
  }).observe(article);
});
