// Builds a `fit` or `segments` request from the file task's form.

import { splitList, parseNumberOrText, parseNumber } from "../numbers.js";
import { OPTIONS } from "../options.js";
import { createUploadDraft } from "../upload.js";
import { buildModel } from "./model.js";

const SECTIONS = ["marginal_effects", "diagnostics", "term_tests"];

export const getRoleControlId = (name) => `role-${encodeURIComponent(name)}`;

function addOutcome(draft, { outcome: { column, kind, event, order }, isFormulaEdited, formula }) {
  const { values, fields } = draft;
  if (!isFormulaEdited && !column) draft.addProblem("outcome", "Choose the outcome.");
  else if (!isFormulaEdited && !kind) draft.addProblem("outcome_kind", "Say what the outcome holds.");
  if (kind === "binary" && column) {
    fields.event = event || undefined;
    if (!event && column.levels?.length > 1) draft.addProblem("event", "Choose the value that counts as the event.");
  } else if (kind === "ordered" && order.length) {
    // `levels` disables the missing-code check, so omit it for a numeric ordered() outcome in its default order.
    const isDefaultOrder = column.kind === "number" && !values.levels && /^\s*ordered\s*\(/.test(formula);
    if (!isDefaultOrder) fields.levels = order;
    if (order.includes(undefined))
      draft.addProblem("levels", "Put the levels in order, from the lowest to the highest.");
  } else if (kind === "trials") {
    draft.copyOptions("trials", "outcome_unit");
    if (!values.trials) draft.addProblem("trials", "Choose the column of trials.");
  } else if (kind === "cut" && !Number.isFinite(parseNumber(values.cut))) {
    draft.addProblem("cut", "Enter the score at which to cut.");
  } else if (kind === "counts" && !values.counts?.length) {
    draft.addProblem("counts", "Choose a column for each higher level.");
  }
}

function addPredictors(draft, { predictors, isFormulaEdited }) {
  if (!isFormulaEdited && predictors.length === 0) draft.addProblem("predictors", "Tick at least one predictor.");
  for (const { name, column } of predictors.filter(({ role }) => !role)) {
    draft.addProblem(
      getRoleControlId(name),
      `Say whether ${column.levels.slice(0, 3).join(", ")}… are amounts or codes for categories.`,
    );
  }
  const references = predictors.filter(({ role, reference }) => role === "categories" && reference);
  if (references.length)
    draft.fields.reference = Object.fromEntries(references.map(({ name, reference }) => [name, reference]));
}

function addSections(draft, { predictors }) {
  const { values, fields } = draft;
  const isInModel = (name) => predictors.some((predictor) => predictor.name === name);
  if (SECTIONS.some((name) => values[name])) fields.include = SECTIONS.filter((name) => values[name]);
  if (isInModel(values.curve)) {
    const curveValues = splitList(values.curve_values).map(parseNumberOrText);
    const curveGroups = isInModel(values.curve_by) ? { [values.curve_by]: null } : {};
    fields.predict = {
      at: { ...curveGroups, [values.curve]: curveValues.length ? curveValues : null },
      others: values.curve_others || undefined,
    };
  }
  if (isInModel(values.sensitivity)) {
    const ratios = splitList(values.sd_ratios || OPTIONS.sd_ratios.example).map((ratio) => parseNumber(ratio));
    if (!ratios.every((ratio) => ratio > 0))
      draft.addProblem("sd_ratios", "Enter numbers above 0, with commas between.");
    fields.sensitivity = { variable: values.sensitivity, sd_ratios: ratios };
  }
}

export function buildRequest(form) {
  const { values, source, metadata } = form;
  const [draft, model, isSegmented] = [createUploadDraft(values), buildModel(form), values.by?.length > 0];
  if (!source) draft.addProblem("file", "Choose a file, or use the example.");
  // The fit must use the sheet whose columns are displayed.
  if (metadata?.sheets.length > 1) draft.fields.sheet ??= metadata.sheet;
  draft.fields.formula = model.formula;
  addOutcome(draft, model);
  addPredictors(draft, model);
  draft.copyOptions("cluster", "absorb", "frequency", "sampling_weight", "strata", "imputation", "subset");
  if (values.cluster || values.sampling_weight) draft.copyOptions("cluster_method");
  draft.copyOptions("link", "estimator", "intervals", "overdispersion", "robust", "variance_by");
  draft.addProportion("conf_level");
  if (isSegmented) draft.copyOptions("by", "term", "adjust");
  else addSections(draft, model);
  const request = { path: `v1/${isSegmented ? "segments" : "fit"}/upload`, fields: draft.fields, source };
  return { request, problems: source ? draft.problems : draft.problems.slice(0, 1) };
}
