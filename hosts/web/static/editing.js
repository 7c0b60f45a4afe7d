// Reads what a person typed into a card, so that what is sent is what they see. Values leave here as JSON text.

const BLANK = /[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/u;
// Emoji, and scripts such as Persian, are spelled with joiners and variation selectors.
const JOINERS = /(?<=[^\0-\x7f])[\u200c\u200d\ufe0f]/gu;

export function trimmed(text) {
  const all = [...text];
  const shows = (each) => !BLANK.test(each);
  return all.slice(all.findIndex(shows), all.findLastIndex(shows) + 1).join("");
}

export function asJson(name, typed, isText, takesLines) {
  const text = trimmed(typed);
  if (!takesLines && text.includes("\n")) throw new Error(`${name} holds a line break. Put it on one line.`);
  const hidden = text.replace(JOINERS, "").replace(/[ \n]/g, "").match(BLANK);
  if (hidden) {
    const code = hidden[0].codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
    throw new Error(`${name} holds the invisible character ⟨U+${code}⟩. Type it again without.`);
  }
  if (isText) return JSON.stringify(text);
  try {
    JSON.parse(text);
  } catch {
    throw new Error(`${name} is not valid JSON. Text needs "quotes" here, and a number has no commas.`);
  }
  return text;
}

const isChanged = (field) => trimmed(field.value) !== trimmed(field.defaultValue);
const takesLines = (field) => field.defaultValue.includes("\n") || /^[[{]/.test(field.dataset.proposed);

// An argument that was left alone goes back exactly as it came.
function argumentOf(field) {
  const { argument, kind, proposed } = field.dataset;
  return isChanged(field) ? asJson(argument, field.value, kind === "text", takesLines(field)) : proposed;
}

// All the arguments, or null if none was changed.
export function editedArguments(form) {
  const fields = [...form.querySelectorAll("[data-argument]")];
  if (!fields.some(isChanged)) return null;
  return `{${fields.map((field) => `${field.dataset.argument}:${argumentOf(field)}`).join(",")}}`;
}

// The value for a node's wait, or null if the form has none.
export function typedValue(form) {
  const field = form.querySelector("[data-value]");
  return field && asJson("Your answer", field.value, !form.querySelector("[data-as-json]").checked, true);
}

document.addEventListener("keydown", (event) => {
  const field = event.target.closest("[data-argument]");
  if (field && event.key === "Enter" && !event.isComposing && !takesLines(field)) event.preventDefault();
});

document.addEventListener("input", (event) => {
  const field = event.target.closest("[data-argument]");
  if (!field) return;
  const note = field.closest("label").nextElementSibling;
  note.textContent = field.classList.toggle("changed", isChanged(field)) ? `Changed from ${field.defaultValue}` : "";
});
