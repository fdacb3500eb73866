// File selection and column metadata, shared by the file task and the studies task.

import { RequestError, getRequestKey, sendRequest } from "./api.js";
import { buildChoices, renderButton, renderHint } from "./controls.js";
import { h } from "./dom.js";
import { RequestDraft } from "./draft.js";
import { formatCount, splitList, parseNumberOrText } from "./numbers.js";
import { createEmptyForm, setState, updateState } from "./state.js";

export const READ_OPTIONS = ["sheet", "missing_values", "real_codes", "decimal", "encoding"];
let latestFileSerial = 0;

// Copy the bytes of `file` to `form.source`, so that a report and its downloads use the same data if the file changes.
// Return whether it has the same name as the previous file, in which case `form.values` is preserved.
export async function loadFile(form, file) {
  const fileSerial = ++latestFileSerial;
  const bytes = await file.arrayBuffer().catch(() => null);
  if (fileSerial !== latestFileSerial) return false;
  const isSameFilename = Boolean(bytes) && form.source?.name === file.name;
  updateState(() => {
    form.running?.abort();
    Object.assign(form, createEmptyForm(), isSameFilename ? { values: form.values } : { metadata: null }, {
      metadataRequest: null,
    });
    form.source = bytes && { serial: fileSerial, name: file.name, content: new Blob([bytes]), original: file };
    if (!bytes) form.notice = `${file.name} could not be opened. Choose a file, not a folder.`;
  });
  return isSameFilename;
}

export async function assertFileUnchanged({ original, content, name }) {
  const [currentBytes, loadedBytes] = await Promise.all(
    [original, content].map((blob) => blob.arrayBuffer().catch(() => null)),
  );
  // `indexedDB.cmp` compares the buffers bytewise, much faster than a JavaScript loop.
  if (!currentBytes || indexedDB.cmp(currentBytes, loadedBytes) !== 0) {
    throw new RequestError({
      detail: `${name} has changed since it was chosen. Choose it again; your choices will be kept.`,
      field: "file",
    });
  }
}

export function createUploadDraft(values) {
  const draft = new RequestDraft(values);
  const missingCodes = splitList(values.missing_values).map(parseNumberOrText);
  draft.copyOptions("sheet", "decimal", "encoding");
  if (missingCodes.length) draft.fields.missing_values = missingCodes;
  if (values.real_codes) draft.fields.check_missing_codes = false;
  return draft;
}

// Update `form.metadata` for the current file and read options. Repeated calls reuse the request unless either has
// changed, or it failed and `retry` is true.
export function fetchMetadata(form, { retry = false } = {}) {
  if (!form.source) return null;
  const request = { path: "v1/columns/upload", fields: createUploadDraft(form.values).fields, source: form.source };
  const previousRequest = form.metadataRequest;
  if (previousRequest?.fingerprint === getRequestKey(request) && !(retry && previousRequest.failure))
    return previousRequest.done;
  previousRequest?.controller.abort();
  const metadataRequest = { fingerprint: getRequestKey(request), controller: new AbortController(), busy: true };
  const finishRequest = (getChanges) =>
    form.metadataRequest === metadataRequest &&
    updateState(() => Object.assign(metadataRequest, { busy: false }, getChanges()));
  metadataRequest.done = sendRequest(request, "json", metadataRequest.controller.signal)
    .then(async (responseBody) => JSON.parse(await responseBody.text()))
    .then(
      (metadata) => finishRequest(() => applyMetadata(form, metadata)),
      (failure) => finishRequest(() => ({ failure })),
    );
  setState(form, { metadataRequest });
  return metadataRequest.done;
}

// Store `metadata`. If the columns changed, reset `form.values`, retaining the read options only for the same file.
function applyMetadata(form, metadata) {
  const { source, values, metadata: previousMetadata } = form;
  if (previousMetadata && JSON.stringify(previousMetadata.columns) !== JSON.stringify(metadata.columns)) {
    const retainedOptions = previousMetadata.serial === source.serial ? READ_OPTIONS : [];
    Object.assign(form, {
      values: Object.fromEntries(retainedOptions.map((name) => [name, values[name]])),
      attempted: false,
      report: null,
    });
  }
  form.metadata = { ...metadata, serial: source.serial };
}

export function renderFilePicker(form, controls, { onSelectFile, onLoadExample, hintText }) {
  const onchange = ({ target }) => {
    const [file] = target.files;
    // Reset the input so that selecting the same file again fires a change event.
    target.value = "";
    if (file) onSelectFile(file);
  };
  const { source, metadata, metadataRequest } = form;
  const dimensionLabels = metadata && [
    metadata.rows !== null && formatCount(metadata.rows, "row"),
    formatCount(metadata.columns.length, "column"),
  ];
  return h(
    "div",
    { class: "drop" },
    source
      ? h(
          "p",
          { id: "chosen" },
          h("b", null, source.name),
          " ",
          h(
            "span",
            { class: "hint" },
            metadataRequest?.busy ? "Reading…" : dimensionLabels?.filter(Boolean).join(", "),
          ),
        )
      : renderHint(hintText),
    h(
      "div",
      { class: "line" },
      h(
        "label",
        { class: "button" },
        "Choose a file",
        h("input", { type: "file", class: "unseen", ...controls.registerControl("file"), onchange }),
      ),
      renderButton("Use the example", onLoadExample),
    ),
    controls.renderProblem("file"),
  );
}

export function renderSheetSelect({ metadata, values }, controls, automaticLabel) {
  if (!(metadata?.sheets.length > 1 || values.sheet)) return null;
  return controls.renderOption("sheet", {
    choices: buildChoices(metadata.sheets, automaticLabel),
    value: values.sheet || (automaticLabel ? "" : metadata.sheet),
  });
}

export const renderReadOptions = (controls) =>
  controls.renderCollapsible(
    "Reading the file",
    READ_OPTIONS.slice(1).map((name) => controls.renderOption(name)),
  );
