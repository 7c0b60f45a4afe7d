const byId = (id) => document.getElementById(id);
const STATUS = {
  running: "Working…",
  paused_for_approval: "A manager has to approve this. You can leave this page.",
  needs_reconciliation: "We are checking whether that went through.",
  waiting: "We are waiting for an answer. You can leave this page.",
  escalated: "A person will take it from here.",
  budget_exceeded: "A person will take it from here.",
  failed: "Something went wrong. Please write again.",
};
const OVER = ["escalated", "budget_exceeded", "failed", "cancelled"];
const UNREAD = "We will answer your message as soon as this request is settled.";
const OFFLINE = "We cannot reach the shop. Check your connection, and try again.";
// The conversation that is open. It is "" for a new one, and null until the shop has named the latest.
let openId = sessionStorage.getItem("open");
let chat = null;
let unsent = null; // the last message that failed. Sent again it keeps its id, so the shop hears it only once.
let shown = {};
let sent = 0; // odd while a message is being answered

// Text goes in as text, never as HTML.
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const post = (url, body) =>
  fetch(url, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

function confirmation({ id, text }) {
  const yes = element("button", "primary", "Confirm");
  const no = element("button", "", "No, thanks");
  yes.onclick = () => say({ text: "Yes, go ahead.", confirms: id });
  no.onclick = () => say({ text: "They changed their mind.", declines: id });
  return element("div", "confirm", element("p", "", text), yes, no);
}

// A part is drawn again only when it changes, so that no button loses the focus.
function isNew(part, value) {
  const before = shown[part];
  shown[part] = JSON.stringify(value);
  return shown[part] !== before;
}

const statusOf = ({ status, confirm }) => (confirm.length ? "Waiting for you to confirm." : STATUS[status]);

function showEnd() {
  byId("messages").scrollTop = byId("messages").scrollHeight;
  if (byId("confirm").children.length) byId("say").scrollIntoView({ block: "nearest" });
}

function showChat(latest) {
  chat = latest;
  sessionStorage.setItem("open", (openId = chat?.run_id ?? ""));
  if (!isNew("chat", chat)) return;
  byId("messages").replaceChildren(...(chat?.messages ?? []).map(({ role, text }) => element("p", role, text)));
  byId("confirm").replaceChildren(...(chat?.confirm ?? []).map(confirmation));
  const status = chat?.confirm.length ? "" : STATUS[chat?.status];
  byId("status").textContent = [status, chat?.has_unread && UNREAD].filter(Boolean).join(" ");
  showEnd();
}

function switchTo(other) {
  if (sent % 2) return;
  sent += 2; // so that no answer about the conversation before is used
  byId("problem").textContent = "";
  showChat(other);
  byId("say").elements.text.focus();
  load();
}

function showOthers(others) {
  if (!isNew("others", others)) return;
  const row = (other) => {
    const latest = element("span", "latest", statusOf(other) ?? other.messages.at(-1).text);
    const button = element("button", "", element("span", "", other.messages[0].text), latest);
    button.onclick = () => switchTo(other);
    return element("li", "", button);
  };
  byId("others").hidden = !others.length;
  byId("others").querySelector("ul").replaceChildren(...others.map(row));
}

async function load() {
  const before = sent;
  let me;
  try {
    const response = await fetch(openId === null ? "me" : `me?${new URLSearchParams({ run_id: openId })}`);
    if (!response.ok) return;
    me = await response.json();
  } catch {
    byId("problem").textContent ||= OFFLINE;
    return;
  }
  if (sent !== before || sent % 2) return;
  if (!unsent && byId("problem").textContent === OFFLINE) byId("problem").textContent = "";
  document.querySelector("main").hidden = false;
  for (const button of document.querySelectorAll("[data-name]")) button.ariaPressed = button.dataset.name === me.name;
  const cells = (order) => [order.order_id, order.item, `$${order.paid}`, `$${order.refunded}`];
  const row = (order) => element("tr", "", ...cells(order).map((cell) => element("td", "", cell)));
  if (isNew("orders", me.orders)) byId("orders").replaceChildren(...me.orders.map(row));
  showChat(me.chat);
  showOthers(me.others);
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done; ) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

// Gives what went wrong, in the customer's words, or nothing once the agent has stopped.
async function deliver(message) {
  let bubble = null;
  try {
    const response = await post("chat", message);
    if (response.status === 401) return "You have been signed out. Please sign in again.";
    if (!response.ok) return "That message could not be sent.";
    for await (const event of events(response)) {
      if (event.type === "error") return event.message;
      if (event.type === "stopped") return showChat(event.chat);
      if (event.type === "call") byId("status").textContent = event.doing;
      if (event.type === "text_withdrawn") bubble?.remove();
      if (event.type !== "text") bubble = null;
      else (bubble ??= byId("messages").appendChild(element("p", "agent"))).append(event.text);
      showEnd();
    }
  } catch {
    // The connection is lost, as it is if the stream ends early.
  }
  return OFFLINE;
}

async function say(words) {
  if (sent % 2) return;
  sent++;
  const input = byId("say").elements.text;
  const isTyped = !(words.confirms || words.declines);
  const run_id = chat && !OVER.includes(chat.status) ? chat.run_id : null;
  const isRepeat = isTyped && unsent?.text === words.text && unsent.openId === openId;
  const message = isRepeat ? unsent : { id: crypto.randomUUID().slice(-12), run_id, openId, ...words };
  delete shown.chat;
  if (isTyped) input.value = "";
  byId("confirm").replaceChildren();
  byId("problem").textContent = "";
  byId("status").textContent = STATUS.running;
  if (!words.declines) byId("messages").append(element("p", "user", words.text));
  showEnd();
  const problem = await deliver(message);
  unsent = problem && isTyped ? message : null;
  if (problem) showChat(chat);
  if (unsent) input.value = `${words.text} ${input.value}`.trim();
  byId("problem").textContent = problem ?? "";
  sent++;
  await load();
}

byId("say").onsubmit = (event) => {
  event.preventDefault();
  const text = event.target.elements.text.value.trim();
  if (text) say({ text });
};

// A call that was declined stays declined for the rest of its conversation.
byId("anew").onclick = () => switchTo(null);

for (const button of document.querySelectorAll("[data-name]")) {
  button.onclick = async () => {
    await post("sign-in", { name: button.dataset.name });
    sent = 1; // this page is being left, and must not note its conversation again
    sessionStorage.removeItem("open");
    location.assign(button.dataset.then ?? "./");
  };
}

load();
setInterval(load, 1500); // a manager's answer arrives while nothing is streaming
