// Parses and formats numbers in the notations of published tables and user input.

// All Unicode hyphens, dashes and minus signs.
const DASHES = /[\p{Pd}−˗]/gu;
const FOOTNOTES = /[*∗†‡§¶⁺ᵃ-ᵛᶜ$€£]+|(?<=[\d)\]])[a-d]$/g;
const STATISTIC_LABELS = /\b(?:95 ?% ?)?(?:CI|a?OR|SE|SD|[nN])\b[ ,]*[=:]?/g;

const normalizeText = (text) => text.replace(DASHES, "-").replace(/·/g, ".").replace(/\s+/g, " ").trim();

// Return "," if some cell has an unambiguous decimal comma and none has an unambiguous decimal point; otherwise ".".
export function detectDecimalSeparator(cells) {
  const matchesAnyCell = (pattern) => cells.some((cell) => pattern.test(cell));
  const hasDecimalComma = matchesAnyCell(/(?<![\d.,([])(?:\d+,(?:\d\d?|\d{4,})|0,\d+)(?![\d.])/);
  return hasDecimalComma && !matchesAnyCell(/[.·](?:\d\d?|\d{4,})(?!\d)|(?<!\d)0?[.·]\d/) ? "," : ".";
}

function buildCellPatterns(separator) {
  const [point, thousandsPattern] = separator === "." ? ["\\.", "[,'’]"] : [",", "[.'’]"];
  const integer = `[1-9]\\d{0,2}(?:${thousandsPattern}\\d{3})+(?!\\d)|\\d+`;
  const number = `[-+]?(?:(?:${integer})(?:${point}\\d+)?|${point}\\d+)(?:[eE][-+]?\\d+)?`;
  const interval = `(?<low>${number})(?: ?(?:-|to|;|${separator === "." ? "," : ", "}) ?| )(?<high>${number})`;
  const bracketedPattern = `(?:${interval}|(?<second>${number}) ?(?<secondPercent>%)?)`;
  return [
    `(?<first>${number}) ?(?<percent>%)?`,
    `(?<first>${number}) ?(?<percent>%)?,? ?[(\\[] ?${bracketedPattern} ?[)\\]]`,
    `(?<first>${number}) ?(?:±|\\+/-) ?(?<second>${number})`,
    `[(\\[] ?(?<first>${number}) ?[)\\]]`,
    `[(\\[] ?${interval} ?[)\\]]`,
    // Without brackets, 1,9 (wrong decimal separator) and 1 200 (space as thousands separator) are not intervals.
    `(?!\\d+[, ]\\d+$)${interval}`,
  ].map((pattern) => new RegExp(`^${pattern}$`));
}

const CELL_PATTERNS = { ".": buildCellPatterns("."), ",": buildCellPatterns(",") };

// Parse `2.10 (1.45-3.04)` as {first, low, high}, `45.2 (12.1)` as {first, second} and `412 (31%)` as {first, second,
// share}. Return {} for an empty cell or a single dash, and null if `text` cannot be parsed.
export function parseCell(text = "", decimalSeparator = ".") {
  const cell = normalizeText(normalizeText(text).replace(FOOTNOTES, "").replace(STATISTIC_LABELS, "")).replace(
    /(?<=^|[([] ?)- /g,
    "-",
  );
  if (/^(?:-*|\.+|…|N\/?A|NR)$/i.test(cell)) return {};
  const compactCell = /^\d{1,3}(?: \d{3})+$/.test(cell) ? cell.replaceAll(" ", "") : cell;
  const groups = CELL_PATTERNS[decimalSeparator].map((pattern) => pattern.exec(compactCell)).find(Boolean)?.groups;
  if (!groups) return null;
  const parseDigits = (digits) =>
    digits && Number(digits.replace(decimalSeparator === "." ? /[,'’]/g : /[.'’]/g, "").replace(",", "."));
  const [first, second, low, high] = [groups.first, groups.second, groups.low, groups.high].map(parseDigits);
  const percent = groups.percent ? first : groups.secondPercent && second;
  return {
    first,
    second,
    low,
    high,
    share: percent === undefined ? undefined : Number((percent / 100).toPrecision(12)),
  };
}

// Parse a single number. Return undefined if `text` is empty, and NaN if it is not a single number.
export function parseNumber(text = "", decimalSeparator = detectDecimalSeparator([text])) {
  const cell = parseCell(text, decimalSeparator);
  return cell && [cell.second, cell.low, cell.share].every((component) => component === undefined) ? cell.first : NaN;
}

// Parse a proportion: 31%, 31 and 0.31 all return 0.31.
export function parseProportion(text = "") {
  const number = parseNumber(text.replace("%", ""));
  return number >= 1 || text.includes("%") ? Number((number / 100).toPrecision(12)) : number;
}

export const splitList = (text = "") =>
  text
    .split(text.includes(";") ? ";" : ",")
    .map((item) => item.trim())
    .filter(Boolean);

// Return `text` as a number if it is a plain decimal literal, and unchanged otherwise.
export const parseNumberOrText = (text) =>
  /^-?(?:0|[1-9]\d*)(?:\.\d+)?$/.test(normalizeText(text)) ? Number(normalizeText(text)) : text;

export const formatNumber = (number) =>
  number.toLocaleString("en", { maximumSignificantDigits: 10, useGrouping: false }).replace("-", "−");
export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
