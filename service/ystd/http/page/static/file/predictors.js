// The column list, in which the user selects and configures predictors.

import { buildChoices, renderHint, renderSelect, renderSection } from "../controls.js";
import { h } from "../dom.js";
import { formatCount } from "../numbers.js";
import { setState, updateState } from "../state.js";
import { rewriteMessage } from "../wording.js";
import { isPossiblyCategorical, isTextColumn } from "./model.js";
import { getRoleControlId } from "./request.js";

const ROLES = {
  "": "Choose…",
  number: "A number",
  categories: "Categories",
  log: "Its logarithm",
  square: "It and its square",
};
const MIN_COLUMNS_FOR_SEARCH = 13;
const MAX_LISTED_COLUMNS = 100;

function formatColumnSummary({ kind, levels, distinct, missing }) {
  const valueSummary = levels
    ? levels.slice(0, 6).join(", ") + (levels.length > 6 ? `, … (${levels.length})` : "")
    : distinct && formatCount(distinct, "value");
  return [kind, valueSummary, missing > 0 && `${missing.toLocaleString("en")} missing`].filter(Boolean).join(" · ");
}

// Apply `changes` to the predictor `name` in `values.predictors`, adding an entry if there is none.
function updatePredictor({ values }, name, changes) {
  updateState(() => {
    values.predictors ??= [];
    if (!values.predictors.some((predictor) => predictor.name === name)) values.predictors.push({ name });
    Object.assign(
      values.predictors.find((predictor) => predictor.name === name),
      changes,
    );
  });
}

function renderPredictorSettings(controls, { name, column, role, reference = "" }, isFormulaEdited) {
  const buildControlProps = (field, label) => ({
    "aria-label": `${label}: ${name}`,
    oninput: ({ target }) => updatePredictor(controls, name, { [field]: target.value }),
  });
  const roles = Object.entries(ROLES).filter(([roleName]) => roleName || !role);
  // A text column has no role select, so its problems are attached to the reference control.
  const referenceProps = {
    ...(isTextColumn(column) && controls.registerControl(getRoleControlId(name))),
    ...buildControlProps("reference", "Reference"),
    value: reference,
  };
  return [
    h(
      "div",
      { class: "settings" },
      !isFormulaEdited &&
        !isTextColumn(column) &&
        h(
          "label",
          null,
          "Treat as",
          renderSelect(roles, {
            ...controls.registerControl(getRoleControlId(name)),
            ...buildControlProps("role", "Treat as"),
            value: role,
          }),
        ),
      role === "categories" &&
        h(
          "label",
          null,
          "Reference",
          column.levels
            ? renderSelect(buildChoices(column.levels, "Automatic"), referenceProps)
            : h("input", { ...referenceProps, placeholder: "Automatic" }),
        ),
    ),
    isFormulaEdited &&
      role === "number" &&
      isPossiblyCategorical(column) &&
      h("p", { class: "caution" }, `It is used as a number. If these are codes, write factor(${name}).`),
    controls.renderProblem(getRoleControlId(name)),
  ];
}

function renderColumnItem(controls, column, { predictors, outcome, isFormulaEdited }) {
  const { name } = column;
  const selectedPredictor = predictors.find((predictor) => predictor.name === name);
  const isOutcome = column === outcome.column;
  const onchange = () => {
    if (selectedPredictor)
      setState(controls.values, {
        predictors: controls.values.predictors.filter((predictor) => predictor.name !== name),
      });
    else updatePredictor(controls, name, {});
  };
  const summaryId = `about-${encodeURIComponent(name)}`;
  const checkbox = h("input", {
    type: "checkbox",
    checked: Boolean(selectedPredictor),
    disabled: isFormulaEdited || isOutcome,
    "aria-describedby": summaryId,
    onchange,
  });
  return h(
    "li",
    { key: name, class: selectedPredictor && "chosen" },
    h("label", { class: "tick" }, checkbox, name),
    h("span", { class: "hint", id: summaryId }, isOutcome && "the outcome · ", formatColumnSummary(column)),
    (selectedPredictor || isOutcome) &&
      column.problem &&
      selectedPredictor?.role !== "categories" &&
      !controls.problems.size &&
      h("p", { class: "caution" }, rewriteMessage(column.problem)),
    selectedPredictor && renderPredictorSettings(controls, selectedPredictor, isFormulaEdited),
  );
}

function renderFocalPredictorSelect(controls, predictors) {
  const oninput = ({ target }) => {
    const isFocal = (predictor) => predictor.name === target.value;
    setState(controls.values, { predictors: controls.values.predictors.toSorted((a, b) => isFocal(b) - isFocal(a)) });
  };
  const names = predictors.map(({ name }) => name);
  return controls.renderOption("lead", { choices: buildChoices(names.toSorted()), value: names[0], oninput });
}

export function renderPredictorsSection(controls, model) {
  const { columns, predictors, isFormulaEdited } = model;
  const query = (controls.values.search ?? "").toLowerCase();
  const matchingColumns = columns.filter(({ name }) => name.toLowerCase().includes(query));
  const visibleColumns = new Set([
    ...matchingColumns.slice(0, MAX_LISTED_COLUMNS),
    ...predictors.map(({ column }) => column),
  ]);
  const searchInput = h("input", {
    type: "search",
    "aria-label": "Find a column",
    placeholder: "Find a column",
    ...controls.bindControl("search", controls.values, "search"),
  });
  const items = columns
    .filter((column) => visibleColumns.has(column))
    .map((column) => renderColumnItem(controls, column, model));
  return renderSection(
    "Predictors",
    columns.length >= MIN_COLUMNS_FOR_SEARCH && searchInput,
    h(
      "ul",
      {
        class: "columns",
        "aria-label": "Columns",
        tabindex: isFormulaEdited ? "0" : "-1",
        ...controls.registerControl("predictors"),
        "aria-invalid": false,
        "data-invalid": controls.problems.has("predictors"),
      },
      items,
    ),
    matchingColumns.length > MAX_LISTED_COLUMNS &&
      renderHint(`${formatCount(matchingColumns.length - MAX_LISTED_COLUMNS, "more column")} can be found by name.`),
    controls.renderProblem("predictors"),
    !isFormulaEdited && predictors.length > 1 && renderFocalPredictorSelect(controls, predictors),
  );
}
