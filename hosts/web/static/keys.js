// Moving about by keyboard. No key answers anything: "a" only puts the focus on the button, and Enter presses it.

function step(by) {
  const rows = [...document.querySelectorAll("main .row")];
  rows[Math.max(rows.indexOf(document.activeElement) + by, 0)]?.focus();
}

const next = () => (document.getElementById("next") ? document.getElementById("next").click() : step(1));

const KEYS = {
  "/": () => (document.querySelector("[type=search]") ? document.querySelector("[type=search]").select() : location.assign("./#search")),
  j: next,
  n: next,
  k: () => step(-1),
  u: () => document.getElementById("up")?.click(),
  a: () => document.querySelector(".card:not(.over) fieldset :is(button, select, textarea):enabled:not([hidden] *)")?.focus(),
};

document.addEventListener("keydown", (event) => {
  // A key that is held down must not run through the queue, pressing whatever has the focus.
  if (event.key === "Enter" && event.repeat && event.target.closest("a, button")) event.preventDefault();
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, textarea, select")) return;
  if (Object.hasOwn(KEYS, event.key)) {
    event.preventDefault();
    KEYS[event.key]();
  }
});

document.addEventListener("change", (event) => event.target.matches(".search select") && event.target.form.requestSubmit());
if (location.hash === "#search") document.querySelector("[type=search]")?.focus();
