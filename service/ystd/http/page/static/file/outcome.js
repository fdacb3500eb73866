// The outcome controls: the column, the outcome kind, and the event value or the level order.

import { buildChoices, renderButton, renderSelect } from "../controls.js";
import { h } from "../dom.js";
import { OPTIONS } from "../options.js";
import { setState } from "../state.js";

function renderLevelOrder(controls, { column: { levels }, order: rankedLevels }) {
  // Assigning an already ranked level swaps the two ranks. The last unassigned level is ranked automatically.
  const assignRank = (rank, level) => {
    const newOrder = rankedLevels.map((otherLevel, i) =>
      i === rank ? level || undefined : otherLevel === level ? rankedLevels[rank] : otherLevel,
    );
    const unassignedLevels = levels.filter((otherLevel) => !newOrder.includes(otherLevel));
    setState(controls.values, {
      levels:
        level && unassignedLevels.length === 1
          ? newOrder.map((otherLevel) => otherLevel ?? unassignedLevels[0])
          : newOrder,
    });
  };
  const renderRankSelect = (level, rank) => {
    const label = `Level ${rank + 1}${rank === 0 ? " (lowest)" : rank === levels.length - 1 ? " (highest)" : ""}`;
    const oninput = ({ target }) => assignRank(rank, target.value);
    const props = {
      ...(rank ? {} : controls.registerControl("levels")),
      "aria-label": label,
      value: level ?? "",
      oninput,
    };
    return h("label", { class: "rank" }, label, renderSelect(buildChoices(levels, "Choose…"), props));
  };
  // A non-alphabetical order of `levels` comes from the file, so offer it as a shortcut.
  const hasCustomOrder = levels.some((level, i) => i > 0 && level.toLowerCase() < levels[i - 1].toLowerCase());
  const fileOrderButton = renderButton(`Use ${levels.join(" < ")}`, () => setState(controls.values, { levels }), {
    class: "link",
  });
  return h(
    "fieldset",
    null,
    h("legend", null, OPTIONS.levels.label),
    rankedLevels.map(renderRankSelect),
    hasCustomOrder && rankedLevels.every((otherLevel) => !otherLevel) && fileOrderButton,
    controls.renderProblem("levels"),
  );
}

export function renderOutcomeSection(controls, { columns, outcome, isFormulaEdited }) {
  const { column, kind, event } = outcome;
  const names = columns.map(({ name }) => name);
  const otherNames = names.filter((name) => name !== column?.name);
  const resetValues = { outcome_kind: "", event: undefined, levels: undefined, cut: "", counts: [], outcome_unit: "" };
  const oninput = ({ target }) => setState(controls.values, { ...resetValues, outcome: target.value });
  // The "cut" and "counts" kinds only generate formula syntax, so they are hidden once the formula is edited.
  const kinds = Object.entries(OPTIONS.outcome_kind.choices).filter(
    ([kindName]) => !isFormulaEdited || !["cut", "counts"].includes(kindName),
  );
  const choices = buildChoices(names, isFormulaEdited ? "As in the formula" : "Choose…");
  return h(
    "section",
    { class: "outcome" },
    controls.renderOption("outcome", { choices, value: column?.name ?? "", disabled: isFormulaEdited, oninput }),
    (column || isFormulaEdited) && controls.renderOption("outcome_kind", { choices: kinds, value: kind }),
    kind === "binary" &&
      column &&
      controls.renderOption("event", {
        choices: column.levels && buildChoices(column.levels, "Choose…"),
        value: event ?? "",
      }),
    kind === "ordered" && column?.levels && renderLevelOrder(controls, outcome),
    kind === "cut" && controls.renderOption("cut"),
    kind === "trials" && [
      controls.renderOption("trials", { choices: buildChoices(otherNames, "Choose…") }),
      controls.renderOption("outcome_unit"),
    ],
    kind === "counts" && controls.renderListOption("counts", otherNames),
  );
}
