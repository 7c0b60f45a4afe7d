// Reads the form of a decision. Values leave here as JSON text, so that no number is rounded.

import { asJson, trimmed } from "./editing.js";

function number(label, text, pattern, example) {
  if (!pattern.test(text)) throw new Error(`${label} must be ${example}, with no commas or units.`);
  return text.replace(/^(-?)0+(?=\d)/, "$1");
}

// For each kind of field, the JSON of what was typed.
const READERS = {
  text: (label, text) => asJson(label, text, true, true),
  date: (label, text) => JSON.stringify(text),
  "date-time": (label, text) => JSON.stringify(new Date(text).toISOString()),
  number: (label, text) => number(label, text, /^-?\d+(\.\d+)?$/, "a number, such as 12.50"),
  integer: (label, text) => number(label, text, /^-?\d+$/, "a whole number, such as 12"),
  choice: (label, text) => text,
  lines: (label, text) => `[${text.split("\n").filter(trimmed).map((line) => asJson(label, line, true, false))}]`,
  json: (label, text) => asJson(label, text, false, true),
};

// A field's JSON, or null if it is to be left out.
function valueOf(field) {
  const { label, kind, ifBlank } = field.dataset;
  const text = trimmed(field.value);
  if (field.validity.badInput) throw new Error(`${label} is not complete.`);
  if (text) return READERS[kind](label, text);
  if (ifBlank === "omitted") return null;
  if (ifBlank === "null") return "null";
  if (kind === "lines") return "[]";
  throw new Error(`${label} is needed.`);
}

// The payload, or null if the form has none. Every field that is wrong is marked, and what was typed stays.
export function decidedPayload(form) {
  const values = [];
  const wrong = [];
  for (const field of form.querySelectorAll("[data-field]")) {
    let problem = "";
    try {
      values.push([field.dataset.field, valueOf(field)]);
    } catch (error) {
      wrong.push((problem = error.message));
    }
    field.ariaInvalid = Boolean(problem);
    field.closest("label").nextElementSibling.textContent = problem;
  }
  if (wrong.length) throw new Error(`Nothing was sent. ${wrong.join(" ")}`);
  if (values[0]?.[0] === "null") return values[0][1]; // the one field is the whole payload
  const given = values.filter(([, json]) => json).map(([name, json]) => `${name}:${json}`);
  return values.length ? `{${given}}` : null;
}
