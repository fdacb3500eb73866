// Builds the model (outcome, predictors and formula) from the file task's form.
//
// The controls generate the formula until the user edits it. After that, the controls are derived from the formula.

import { parseNumber } from "../numbers.js";

const NON_EVENT_BY_EVENT = new Map(
  Object.entries({ 1: "0", true: "false", t: "f", yes: "no", y: "n", pass: "fail", success: "failure" }),
);
const TERM_FORMATTERS = {
  number: (name) => name,
  categories: (name) => `factor(${name})`,
  log: (name) => `log(${name})`,
  square: (name) => `${name} + I(${name}^2)`,
};
const COLUMN_NAME_PATTERN = /`([^`]+)`|"[^"]*"|'[^']*'|([\p{L}_.][\p{L}\p{N}_.]*)(?![\p{L}\p{N}_.]*\s*\()/gu;

const quoteColumnName = (name) => (/^[\p{L}_][\p{L}\p{N}_.]*$/u.test(name) ? name : `\`${name}\``);
const extractColumnNames = (text) =>
  [...text.matchAll(COLUMN_NAME_PATTERN)].map((match) => match[1] ?? match[2]).filter(Boolean);

// If `metadata` has column names but no details, every column is treated as numeric, and the fit validates it.
export function getColumns(metadata) {
  const columns = metadata?.details ?? metadata?.columns.map((name) => ({ name })) ?? [];
  return columns.map((column) => ({ ...column, levels: column.levels?.map(String) }));
}

export const isTextColumn = (column) => column.kind === "text" && !column.problem;

// A column with few distinct integers may be quantitative or categorical, so the user must specify its role.
export const isPossiblyCategorical = ({ kind, levels }) =>
  kind === "number" && levels?.length > 2 && levels.every((level) => /^-?\d+$/.test(level));

export const getDefaultRole = (column) =>
  isTextColumn(column) ? "categories" : isPossiblyCategorical(column) ? "" : "number";

function getDefaultOutcomeKind(column) {
  if (column?.distinct <= 2) return "binary";
  return column?.levels && isTextColumn(column) ? "ordered" : "";
}

function getDefaultEvent(levels) {
  const lowercaseLevels = levels.map((level) => level.toLowerCase());
  return levels.length === 2
    ? levels.find((_, i) => NON_EVENT_BY_EVENT.get(lowercaseLevels[i]) === lowercaseLevels[1 - i])
    : undefined;
}

function buildOutcome(column, kind, values) {
  const levels = column?.levels ?? [];
  const validateLevel = (level) => (levels.includes(level) ? level : undefined);
  return {
    column,
    kind: kind || getDefaultOutcomeKind(column),
    event: (column?.levels ? validateLevel(values.event) : values.event) ?? getDefaultEvent(levels),
    // Numeric levels default to their natural order. The order of text levels is never inferred.
    order: levels.map((level, rank) =>
      values.levels ? validateLevel(values.levels[rank]) : column.kind === "number" ? level : undefined,
    ),
  };
}

function formatResponse({ column, kind }, values) {
  const name = column ? quoteColumnName(column.name) : "";
  if (kind === "cut")
    return `I(${name} >= ${Number.isFinite(parseNumber(values.cut)) ? parseNumber(values.cut) : "…"})`;
  if (kind === "counts") return `counts(${[name, ...(values.counts ?? []).map(quoteColumnName)].join(", ")})`;
  return kind === "ordered" ? `ordered(${name})` : name;
}

function buildModelFromControls(values, findColumn) {
  const outcome = buildOutcome(findColumn(values.outcome), values.outcome_kind, values);
  const predictors = (values.predictors ?? [])
    .map((selection) => ({ ...selection, column: findColumn(selection.name) }))
    .filter(({ column }) => column && column !== outcome.column)
    .map((predictor) => ({ ...predictor, role: predictor.role || getDefaultRole(predictor.column) }));
  const terms = predictors.map(({ column, role }) =>
    TERM_FORMATTERS[isTextColumn(column) ? "number" : role || "number"](quoteColumnName(column.name)),
  );
  if (values.random) terms.push(`(1 | ${quoteColumnName(values.random)})`);
  const formula = outcome.column || terms.length ? `${formatResponse(outcome, values)} ~ ${terms.join(" + ")}` : "";
  return { outcome, predictors, formula };
}

function buildModelFromFormula(values, findColumn, columns) {
  const [, leftSide, rightSide] = /^((?:`[^`]*`|[^~])*)~?(.*)$/s.exec(values.formula);
  const [, orderedCall, responseName] = /^\s*(ordered\()?\s*(`[^`]+`|[^()`]+?)\s*\)?\s*$/.exec(leftSide) ?? [];
  const column = responseName && findColumn(extractColumnNames(responseName)[0]);
  const outcome = buildOutcome(column, orderedCall ? "ordered" : values.outcome_kind, values);
  if (["cut", "counts"].includes(outcome.kind) || !outcome.kind) outcome.kind = getDefaultOutcomeKind(column);
  const names = extractColumnNames(rightSide.replace(/\(\s*1\s*\|[^)]*\)/g, ""));
  const factors = [...rightSide.matchAll(/\b(?:factor|C)\((`[^`]+`|[^)]*)\)/g)].map(([, argument]) =>
    findColumn(extractColumnNames(argument)[0]),
  );
  const usedColumns = names.includes(".")
    ? columns.filter((candidateColumn) => candidateColumn !== column)
    : [...new Set(names.map(findColumn).filter(Boolean))];
  const predictors = usedColumns.map((candidateColumn) => ({
    ...values.predictors?.find(({ name }) => name === candidateColumn.name),
    name: candidateColumn.name,
    column: candidateColumn,
    role: isTextColumn(candidateColumn) || factors.includes(candidateColumn) ? "categories" : "number",
  }));
  return { outcome, predictors, formula: values.formula };
}

export function buildModel({ values, metadata }) {
  const columns = getColumns(metadata);
  const findColumn = (requestedName) =>
    columns.find(({ name }) => name === requestedName) ??
    columns.find(({ name }) => name.toLowerCase() === requestedName?.toLowerCase());
  const isFormulaEdited = values.formula !== undefined;
  return {
    columns,
    isFormulaEdited,
    ...(isFormulaEdited ? buildModelFromFormula : buildModelFromControls)(values, findColumn, columns),
  };
}
