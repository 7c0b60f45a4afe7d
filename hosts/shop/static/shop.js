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
let runId = null;
let shown = "";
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

function showChat(chat) {
  if (shown === JSON.stringify(chat)) return;
  shown = JSON.stringify(chat);
  runId = chat && !OVER.includes(chat.status) ? chat.run_id : null;
  byId("messages").replaceChildren(...(chat?.messages ?? []).map(({ role, text }) => element("p", role, text)));
  byId("confirm").replaceChildren(...(chat?.confirm ?? []).map(confirmation));
  byId("status").textContent = chat?.confirm.length ? "" : (STATUS[chat?.status] ?? "");
}

async function load() {
  const before = sent;
  const response = await fetch("me");
  if (!response.ok) return;
  const me = await response.json();
  if (sent !== before || sent % 2) return;
  document.querySelector("main").hidden = false;
  for (const button of document.querySelectorAll("[data-name]")) button.ariaPressed = button.dataset.name === me.name;
  const cells = (order) => [order.order_id, order.item, `$${order.paid}`, `$${order.refunded}`];
  byId("orders").replaceChildren(
    ...me.orders.map((order) => element("tr", "", ...cells(order).map((cell) => element("td", "", cell)))),
  );
  showChat(me.chat);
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

async function say(message) {
  if (sent % 2) return;
  sent++;
  const known = shown;
  shown = "";
  byId("say").reset();
  byId("confirm").replaceChildren();
  byId("status").textContent = STATUS.running;
  if (!message.declines) byId("messages").append(element("p", "user", message.text));
  let bubble = null;
  try {
    const response = await post("chat", { id: crypto.randomUUID().slice(-12), run_id: runId, ...message });
    if (!response.ok) throw new Error("That message could not be sent.");
    for await (const event of events(response)) {
      if (event.type === "error") throw new Error(event.message);
      if (event.type === "stopped") showChat(event.chat);
      if (event.type === "call") byId("status").textContent = `Working: ${event.tool.replaceAll("_", " ")}…`;
      if (event.type === "text_withdrawn") bubble?.remove();
      if (event.type !== "text") bubble = null;
      else (bubble ??= byId("messages").appendChild(element("p", "agent"))).append(event.text);
    }
  } catch (error) {
    showChat(JSON.parse(known));
    byId("status").textContent = error.message;
  }
  sent++;
  await load();
}

byId("say").onsubmit = (event) => {
  event.preventDefault();
  say({ text: event.target.elements.text.value });
};

// A call that was declined stays declined for the rest of its conversation.
byId("anew").onclick = () => {
  if (sent % 2) return;
  runId = null;
  for (const id of ["messages", "confirm", "status"]) byId(id).replaceChildren();
};

for (const button of document.querySelectorAll("[data-name]")) {
  button.onclick = async () => {
    await post("sign-in", { name: button.dataset.name });
    location.assign(button.dataset.then ?? "./");
  };
}

load();
setInterval(load, 1500); // a manager's answer arrives while nothing is streaming
