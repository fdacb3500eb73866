// A request under construction, and the validation problems that prevent sending it.

import { parseProportion } from "./numbers.js";

export class RequestDraft {
  fields = {};
  problems = [];

  constructor(values) {
    this.values = values;
  }

  addProblem(field, message) {
    this.problems.push({ fields: [field], message });
  }

  // Copy the options in `names` from `values` to `fields` unchanged, skipping those that are unset or empty.
  copyOptions(...names) {
    for (const name of names) {
      const value = this.values[name];
      if (value === true || value?.length) this.fields[name] = value;
    }
  }

  addProportion(name) {
    const proportion = (this.fields[name] = parseProportion(this.values[name]));
    if (proportion !== undefined && !(proportion > 0 && proportion < 1))
      this.addProblem(name, "Enter a percentage above 0 and below 100.");
  }
}
