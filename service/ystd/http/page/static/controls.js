// Labelled form controls that write to the state and display their validation problems.

import { h, focusControl } from "./dom.js";
import { OPTIONS } from "./options.js";
import { setState } from "./state.js";

export const renderButton = (label, onclick, props) => h("button", { type: "button", onclick, ...props }, label);
export const renderHint = (...content) => h("p", { class: "hint" }, content);
export const renderSection = (heading, ...content) => h("section", { key: heading }, h("h2", null, heading), content);

// Return choices as [value, label] pairs, because an object would reorder integer keys.
export const buildChoices = (names, emptyLabel) => [
  ...(emptyLabel ? [["", emptyLabel]] : []),
  ...names.map((name) => [String(name), String(name)]),
];

export function renderSelect(choices, props) {
  return h(
    "select",
    props,
    choices.map(([value, label]) => h("option", { value }, label)),
  );
}

// Render a button for each option in `names` that focuses its control.
export function renderOptionLinks(names) {
  return names.map((name) =>
    renderButton(OPTIONS[name].short ?? OPTIONS[name].label, () => focusControl(name), { class: "chip" }),
  );
}

// One render pass of a form. `ids` collects the ids of its controls, and `problems` maps control ids to problems.
export class FormControls {
  ids = new Set();

  constructor(values, problems = new Map()) {
    Object.assign(this, { values, problems });
  }

  // Record `id` in `ids`, and return the id and ARIA props that link the control to its problem message.
  registerControl(id, describedBy) {
    this.ids.add(id);
    const invalid = this.problems.has(id);
    return { id, "aria-invalid": invalid && "true", "aria-describedby": invalid ? `${id}-problem` : describedBy };
  }

  // Return the props that bind a control to `target[name]`.
  bindControl(id, target, name, describedBy) {
    const oninput = (event) => setState(target, { [name]: event.target.value });
    return { ...this.registerControl(id, describedBy), value: target[name] ?? "", oninput };
  }

  renderProblem(id) {
    const problem = this.problems.get(id);
    if (!problem) return null;
    const optionLinks = renderOptionLinks(problem.remedies?.filter((name) => name !== id) ?? []);
    return h("div", { class: "problem", key: id }, h("p", { id: `${id}-problem` }, problem.message), optionLinks);
  }

  // Render the option `name`. `choices` overrides its default choices, and the other props are set on its element.
  renderOption(name, { choices, ...props } = {}) {
    const { label, isCheckbox, lines, secret, example, hint: hintText, choices: defaultChoices } = OPTIONS[name];
    choices ??= defaultChoices && Object.entries(defaultChoices);
    if (isCheckbox) {
      const onchange = ({ target }) => setState(this.values, { [name]: target.checked });
      const checkbox = h("input", {
        type: "checkbox",
        ...this.registerControl(name),
        checked: Boolean(this.values[name]),
        onchange,
        ...props,
      });
      return h("div", { key: name }, h("label", { class: "tick" }, checkbox, label), this.renderProblem(name));
    }
    props = { ...this.bindControl(name, this.values, name, hintText && `${name}-hint`), ...props };
    const control = choices
      ? renderSelect(choices, props)
      : h(lines ? "textarea" : "input", { rows: lines, type: secret && "password", placeholder: example, ...props });
    return this.#renderField(name, h("label", { for: name }, label), control);
  }

  // Render an option whose value is a list of names: one select per selected name, plus an empty select.
  renderListOption(name, names, props) {
    const selectedNames = this.values[name] ?? [];
    const selects = [...selectedNames, ""].map((value, index) => {
      const oninput = ({ target }) =>
        setState(this.values, { [name]: selectedNames.toSpliced(index, 1, target.value).filter(Boolean) });
      const availableNames = names.filter((candidate) => candidate === value || !selectedNames.includes(candidate));
      const labelProps = index ? { "aria-label": `${OPTIONS[name].label}, ${index + 1}` } : this.registerControl(name);
      return renderSelect(buildChoices(availableNames, index && !value ? "Add another…" : "None"), {
        ...labelProps,
        value,
        oninput,
        ...props,
      });
    });
    return this.#renderField(name, h("label", { for: name }, OPTIONS[name].label), selects);
  }

  #renderField(name, label, control) {
    const hintText = OPTIONS[name].hint;
    const messages = [hintText && h("p", { class: "hint", id: `${name}-hint` }, hintText), this.renderProblem(name)];
    return h("div", { class: "field", key: name }, label, control, messages);
  }

  // Render a collapsible group of options. Its heading counts the options that are set, so they are not overlooked.
  renderCollapsible(heading, ...fields) {
    const setOptionCount = fields.flat().filter((field) => field && String(this.values[field.props.key] || "")).length;
    const summary = h(
      "summary",
      null,
      heading,
      setOptionCount > 0 && h("span", { class: "count" }, `${setOptionCount} set`),
    );
    return h("details", { key: heading }, summary, h("div", { class: "stack" }, fields));
  }
}
