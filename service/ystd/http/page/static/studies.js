// The meta-analysis task: pools the studies in an uploaded sheet.

import { renderHint, renderSection } from "./controls.js";
import { h } from "./dom.js";
import { selectFile, loadExample } from "./run.js";
import { createUploadDraft, renderFilePicker, renderReadOptions, renderSheetSelect } from "./upload.js";

const COLUMN_SETS = [
  ["Means", "mean_treated, sd_treated, n_treated, and the same for _control"],
  ["Events", "events_treated, n_treated, events_control, n_control"],
  ["An odds ratio", "odds_ratio, CI lower, CI upper"],
];

function buildRequest({ values, source }) {
  const draft = createUploadDraft(values);
  if (!source) draft.addProblem("file", "Choose a file, or use the example.");
  draft.fields.pool = !values.unpooled;
  draft.addProportion("conf_level");
  return { request: { path: "v1/studies/upload", fields: draft.fields, source }, problems: draft.problems };
}

function renderForm(form, controls) {
  const actions = {
    onSelectFile: (file) => selectFile(studiesTask, file),
    onLoadExample: () => loadExample(studiesTask),
  };
  return [
    renderSection(
      "Studies",
      renderFilePicker(form, controls, {
        ...actions,
        hintText: "Drop a CSV file or a workbook here, with a row for each study.",
      }),
      renderSheetSelect(form, controls, "The one with the studies"),
      renderHint(
        "A study needs its name, and one of these sets of columns. ",
        h("a", { href: "page/studies.csv", download: true }, "The example sheet"),
        " has all three.",
      ),
      h(
        "dl",
        null,
        COLUMN_SETS.map(([name, columns]) => [h("dt", null, name), h("dd", null, columns)]),
      ),
    ),
    renderSection("Pooling", controls.renderOption("conf_level"), controls.renderOption("unpooled")),
    renderReadOptions(controls),
  ];
}

export const studiesTask = {
  name: "studies",
  label: "Pool studies",
  welcome: [
    h("h2", null, "Studies on one scale"),
    h(
      "p",
      null,
      "Some studies report means, some count events, and some give only an odds ratio. ystd puts each on the scale of Hedges' g, and gives their random-effects mean with a forest plot.",
    ),
    h("p", null, "The example is a sheet of eight made-up trials."),
  ],
  example: { name: "studies.csv", values: {} },
  runsOnUpload: true,
  build: buildRequest,
  renderForm,
  locateError: () => ({ last: ["file"] }),
};
