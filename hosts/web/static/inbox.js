// Keeps a page up to date, and sends its forms to the API. All HTML comes from the server's templates.

import { decidedPayload } from "./deciding.js";
import { editedArguments, typedValue } from "./editing.js";
import "./keys.js";

const POLL_MS = 1500;
const SETTLE_MS = 800;
const served = new WeakMap(); // each live element's HTML as the server sent it
const relative = new Intl.RelativeTimeFormat("en", { style: "short" });
const offline = document.getElementById("offline");
const changed = document.getElementById("changed");
const { run: runId, agent } = document.querySelector("main").dataset;

function tellTimes() {
  for (const time of document.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    const minutes = (moment - Date.now()) / 60000;
    const size = Math.abs(minutes);
    const [unit, length] = size < 60 ? ["minute", 1] : size < 2880 ? ["hour", 60] : ["day", 1440];
    const text = size < 1 ? "just now" : relative.format(Math.round(minutes / length), unit);
    if (time.textContent !== text) time.textContent = text;
    time.title = moment.toLocaleString();
  }
}

// Only the children that changed are replaced, so that focus and selected text survive.
function update(region, fresh) {
  const old = new Map([...region.children].map((child) => [child.id, child]));
  const wanted = [...fresh.children].map((child) => {
    if (served.get(old.get(child.id)) === child.outerHTML) return old.get(child.id);
    served.set(child, child.outerHTML);
    return child;
  });
  for (const child of old.values()) if (!wanted.includes(child)) child.remove();
  wanted.forEach((child, n) => region.children[n] === child || region.insertBefore(child, region.children[n] ?? null));
}

// While someone is pointing at a list, or may be about to touch it, no row moves. Those that have gone are faded.
function updateList(list, fresh, isAsked) {
  const ids = (each) => [...each.children].map((row) => row.id).join(" ");
  const inUse = list.matches(":hover, :focus-within") || matchMedia("(hover: none)").matches;
  const mustWait = !isAsked && inUse && list.querySelector(".row") && ids(list) !== ids(fresh);
  const staying = new Set([...fresh.children].map((row) => row.id));
  for (const row of list.children) row.classList.toggle("gone", !staying.has(row.id));
  changed.hidden = !mustWait;
  if (!mustWait) update(list, fresh);
}

// A card is never replaced or removed once it is shown, and a new one takes no click for a moment.
// So a click that was meant for one call cannot land on another.
function updateCards(cards, fresh) {
  const waiting = new Set([...fresh.children].map((card) => card.id));
  for (const card of cards.children) {
    if (!waiting.has(card.id) && !card.matches(".over, .sending")) {
      finish(card, "This is no longer waiting as shown. See below for what happened.", "plain");
    }
    if ("follows" in card.dataset) {
      lookUp(card).then((run) => run?.outcome && say(card, run.outcome.text, run.outcome.tone));
    }
  }
  for (const card of [...fresh.children].filter((each) => !document.getElementById(each.id))) {
    const controls = card.querySelector("fieldset");
    controls.disabled = true;
    setTimeout(() => (controls.disabled = card.matches(".over")), SETTLE_MS);
    keepTyping(card, [...cards.children].findLast((old) => old.dataset.id === card.dataset.id));
    cards.append(card);
  }
}

// A decision's card goes while the agent answers its user. When it comes back, so does what had been typed into it.
function keepTyping(card, old) {
  const typed = old?.querySelectorAll("[data-field]") ?? [];
  card.querySelectorAll("[data-field]").forEach((field, n) => (field.value = typed[n]?.value ?? ""));
}

function say(card, text, tone) {
  const outcome = card.querySelector(".outcome");
  if (outcome.textContent !== text) outcome.textContent = text;
  if (tone !== "plain") delete card.dataset.follows;
  outcome.dataset.tone = tone;
}

function finish(card, text, tone) {
  card.classList.add("over");
  card.removeAttribute("id"); // should it turn out to be waiting after all, it comes back as a new card
  card.querySelector("fieldset").disabled = true;
  card.querySelector(".progress")?.removeAttribute("data-live");
  for (const link of document.querySelectorAll(".onward")) link.hidden = !card.contains(link);
  card.dataset.follows = ""; // its call may yet go through or fail, and the card then says so
  say(card, text, tone);
}

let latest = 0;

async function refresh(isAsked = false) {
  const ticket = ++latest;
  let problem = "";
  try {
    const response = await fetch(location.href, { redirect: "manual" });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (ticket !== latest) return;
    if (response.ok) {
      document.title = page.title;
      for (const region of document.querySelectorAll("[data-live]")) {
        const fresh = page.getElementById(region.id);
        if (fresh) ("steady" in region.dataset ? updateList : update)(region, fresh, isAsked);
      }
      const cards = document.getElementById("cards");
      if (cards) updateCards(cards, page.getElementById("cards"));
    } else {
      problem = [0, 401].includes(response.status) ? "You are signed out." : "It can no longer be loaded.";
    }
  } catch {
    problem = "The server does not answer.";
  }
  offline.textContent = `This page may be out of date. ${problem}`;
  offline.hidden = !problem;
  tellTimes();
}

async function poll() {
  const began = performance.now();
  if (!document.hidden) await refresh();
  setTimeout(poll, Math.max(POLL_MS, 5 * (performance.now() - began)));
}

// The body is joined as text, since JavaScript's numbers would round what the person typed.
function bodyOf(form, card) {
  const body = Object.fromEntries([...new FormData(form)].filter(([, value]) => value !== ""));
  if (!runId) return JSON.stringify(body);
  body.run_id = decodeURIComponent(runId);
  if (!("unbound" in form.dataset)) body.id = card.dataset.id;
  if (form.dataset.event) body.event = JSON.parse(form.dataset.event);
  if (form.dataset.happened) body.happened = form.dataset.happened === "true";
  const typed = Object.entries({ arguments: editedArguments(form), value: typedValue(form), payload: decidedPayload(form) });
  const more = typed.filter(([, json]) => json).map(([name, json]) => `,"${name}":${json}`);
  return `${JSON.stringify(body).slice(0, -1)}${more.join("")}}`;
}

async function post(url, body) {
  try {
    const response = await fetch(agent ? `${url}?agent=${agent}` : url, { method: "POST", headers: { "Content-Type": "application/json" }, body });
    const reply = await response.json();
    return response.ok ? { outcome: reply.outcome } : { failure: reply };
  } catch {
    const message = "No reply came, so your answer may or may not have been taken. It is safe to send it again.";
    return { failure: { message } };
  }
}

async function send(form, card) {
  const body = bodyOf(form, card);
  const controls = card.querySelector("fieldset");
  card.classList.add("sending");
  controls.disabled = true;
  say(card, "Sending…", "sending");
  const { failure, outcome } = await post(form.getAttribute("action"), body);
  await refresh();
  const waiting = await stillWaits(card);
  card.classList.remove("sending");
  // Only the server knows what became of the call, so only it can call an answer a success.
  const standing = "unbound" in form.dataset ? ` Status: ${document.getElementById("status").textContent.trim()}.` : "";
  const done = outcome ?? { text: form.dataset.done + standing, tone: "plain" };
  const { text, tone } = failure ? { text: failure.message, tone: "bad" } : done;
  if (!waiting) return finish(card, text, tone);
  controls.disabled = false;
  say(card, text, tone);
  if (!failure && "reset" in form.dataset) form.reset();
  if (failure?.error === "stale") card.querySelector("[data-name=afresh]").hidden = false;
}

// The run, with the outcome of this card's wait; or null if the server does not answer.
async function lookUp(card) {
  const url = `api/run?id=${runId}&agent=${agent}&wait=${encodeURIComponent(card.dataset.id)}`;
  try {
    const response = await fetch(url);
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}

async function stillWaits(card) {
  const run = card.dataset.id && (await lookUp(card));
  return !run || run.waiting.some((wait) => card.id === `wait-${wait.id}-${wait.version}`);
}

document.addEventListener("submit", async (event) => {
  const card = event.target.closest(".card, [data-controls]");
  if (!card) return;
  event.preventDefault();
  await send(event.target, card).catch((error) => say(card, error.message, "bad"));
  const outcome = card.querySelector(".outcome");
  // Enter leads on to the next item, unless something went wrong or this run has more to answer.
  const isDone = card.matches(".over") && outcome.dataset.tone !== "bad" && !document.querySelector(".card:not(.over, .held)");
  (isDone ? card.querySelector(".onward") : outcome).focus();
});

changed?.addEventListener("click", () => refresh(true));

document.addEventListener("click", (event) => {
  const pressed = event.target.closest("[data-opens]");
  if (!pressed) return;
  const controls = pressed.closest("fieldset");
  const opening = pressed.ariaExpanded !== "true";
  for (const button of controls.querySelectorAll("[data-opens]")) {
    const form = controls.querySelector(`[data-name=${button.dataset.opens}]`);
    form.hidden = !(opening && button === pressed);
    button.ariaExpanded = !form.hidden;
    if (!form.hidden) form.querySelector("input, textarea")?.focus();
  }
  // While an edit or a denial is being written, the plain Approve would throw it away.
  for (const button of controls.querySelectorAll(".buttons > form > button")) button.disabled = opening;
});

document.addEventListener("visibilitychange", () => document.hidden || refresh());
for (const child of document.querySelectorAll("[data-live] > *")) served.set(child, child.outerHTML);
tellTimes();
setTimeout(poll, POLL_MS);
