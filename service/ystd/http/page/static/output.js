// Renders the report, the notice that it is stale, and its download buttons.

import { formatCurlCommand } from "./api.js";
import { renderButton, renderHint } from "./controls.js";
import { h } from "./dom.js";
import { downloadReport } from "./run.js";
import { state } from "./state.js";
import { rewriteMessage } from "./wording.js";

const PRIMARY_DOWNLOADS = [
  ["Workbook", "xlsx", "xlsx"],
  ["Report", "html", "html"],
];
const SECONDARY_DOWNLOADS = [
  ["Markdown", "markdown", "md"],
  ["CSV of the main table", "csv", "csv"],
  ["JSON", "json", "json"],
  ["Vega-Lite", "vega-lite", "vl.json"],
];

function prepareFrame({ target: frame }) {
  const root = frame.contentDocument.documentElement;
  for (const warningItem of root.querySelectorAll(".warnings li"))
    warningItem.textContent = rewriteMessage(warningItem.textContent.replace(/^Warning \(\w+\): /, ""));
  new ResizeObserver(() => (frame.style.height = `${Math.ceil(root.getBoundingClientRect().height)}px`)).observe(root);
}

function renderDownloads(report) {
  const renderDownloadButton = ([label, format, extension]) => {
    const isPending = report.pending.has(format);
    return renderButton(label, () => downloadReport(report, format, extension), {
      class: "small",
      "aria-busy": isPending && "true",
    });
  };
  const command = [
    renderHint("The same request with curl:"),
    h("pre", { id: "curl" }, formatCurlCommand(report.request)),
  ];
  return h(
    "div",
    { class: "downloads", role: "group", "aria-label": "Download" },
    h("span", { class: "hint" }, "Download"),
    PRIMARY_DOWNLOADS.map(renderDownloadButton),
    h(
      "details",
      null,
      h("summary", null, "More"),
      h("div", { class: "line" }, SECONDARY_DOWNLOADS.map(renderDownloadButton)),
      command,
    ),
  );
}

export function renderOutput({ report }, isUpToDate, welcome, rerunTask) {
  const props = { id: "output", "aria-label": "Result", tabindex: "-1" };
  const downloadError =
    state.downloadFailure &&
    h(
      "p",
      { class: "problem", role: "alert" },
      `The download failed. ${rewriteMessage(state.downloadFailure.message)}`,
    );
  if (!report) return h("section", props, downloadError, h("div", { class: "welcome" }, welcome));
  const staleNotice = h(
    "div",
    { class: "stale" },
    h("p", null, "This report is out of date: the form has changed."),
    renderButton("Update it", rerunTask, { class: "small" }),
  );
  // The sandbox blocks scripts. The iframe is same-origin so that this page can measure it and rewrite its warnings.
  // Each report gets a new iframe, because loading a new document in an existing one would add a history entry.
  const frameProps = {
    id: "report",
    key: report.serial,
    title: "Report",
    sandbox: "allow-same-origin",
    onload: prepareFrame,
    srcdoc: report.html,
  };
  return h(
    "section",
    props,
    isUpToDate ? renderDownloads(report) : staleNotice,
    downloadError,
    h("iframe", { ...frameProps, inert: !isUpToDate }),
  );
}
