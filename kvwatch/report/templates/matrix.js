// Draws what matrix.py prepared: a row for each caller or writer, and a column for each peer or target.

const MAX_NUMBERED_COLUMNS = 10;
const MATRIX_KINDS = {
  calls: {
    text: ([waits]) => number(waits),
    title: ([waits, calls]) => fill(words.cell_calls, { waits: number(waits), calls: number(calls) }),
    select: (row, column) => ({ node: row, peer: column }),
  },
  urma: {
    text: ([us]) => duration(us),
    title: ([us, writes, failed]) => fill(words.cell_urma, { time: duration(us), n: number(writes), failed: number(failed) }),
    select: (row, column) => ({ node: column, peer: row }),
  },
};

// What all the names start with, up to a separator. It is printed once, so that the rest fits.
function commonStart(names) {
  let start = names.length > 1 ? names[0] : "";
  for (const name of names) while (!name.startsWith(start) || name === start) if (!(start = start.slice(0, -1))) return "";
  return start.replace(/[^-_.]*$/, "");
}

function drawMatrix(table) {
  const { period, side, matrix: name } = table.dataset;
  const { rows, columns, cells, strengths, client_column: clientAt } = data.periods[period].matrices[side][name], kind = MATRIX_KINDS[name];
  const dense = columns.length > MAX_NUMBERED_COLUMNS || rows.length > 3 * MAX_NUMBERED_COLUMNS;
  const starts = [rows, columns].map((names) => (dense ? commonStart(names.filter((node) => node && node !== columns[clientAt])) : ""));
  const label = (edge, node) => {
    if (node === columns[clientAt]) return element("th", {}, element("a", { class: "plain" }, words.own_client));
    const [filter] = Object.entries(kind.select(edge ? null : node, edge ? node : null)).filter(([, value]) => value !== null);
    return element("th", { title: node }, selectLink([filter], node.slice(starts[edge].length) || "?"));
  };
  const grid = rows.map(() => columns.map(() => element("td", {})));
  for (const [at, [row, column, ...numbers]] of cells.entries()) {
    const strength = strengths[at], failed = numbers[2] ? "✕" : "";
    const link = selectLink(column === clientAt ? { node: rows[row] } : kind.select(rows[row], columns[column]), dense ? failed : `${failed} ${kind.text(numbers)}`);
    link.title = `${rows[row] || "?"} → ${column === clientAt ? words.own_client : columns[column] || "?"}\n${kind.title(numbers)}`;
    grid[row][column] = element("td", { class: strength > 0.6 ? "used strong" : "used", style: `--strength:${strength.toFixed(2)}` }, link);
  }
  table.className = dense ? "matrix dense" : "matrix";
  table.style.setProperty("--columns", columns.length);
  table.replaceChildren(
    element("tr", {}, element("th", {}, [...new Set(starts)].filter(Boolean).map((start) => start + "…").join(" ")), ...columns.map((node) => label(1, node))),
    ...rows.map((node, at) => element("tr", {}, label(0, node), ...grid[at])),
  );
}

addView({ load: () => all("[data-matrix]").forEach(drawMatrix), show() {} });
