// CSV that a spreadsheet opens as data.

/** A spreadsheet runs text that starts like a formula, quoted or not; an apostrophe keeps it text. */
function cell(value) {
  if (value == null || typeof value === "number") return String(value ?? "");
  const inert = /^(?:[\t\r\n]|\s*[=+\-@＝＋－＠])/.test(value) ? `'${value}` : value;
  return `"${inert.replaceAll('"', '""')}"`;
}

/** The byte order mark tells Excel that this is UTF-8. */
export const csv = (rows) =>
  new Blob(["\uFEFF", ...rows.map((row) => `${row.map(cell).join(",")}\r\n`)], { type: "text/csv;charset=utf-8" });
