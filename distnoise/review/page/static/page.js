// Users' text is only ever set as text nodes, so it cannot become markup.
const byId = (id) => document.getElementById(id);
const LONG_TEXT = 280;
const LISTED_CLASSES = 200;
const STOPPED = "distnoise review has stopped, so this was not saved. Earlier decisions are safe. Start it again, and open the new address.";

let card = null;
let classes = {};
let busy = false;
const decidedHere = [];

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className, dir: "auto" });
}

// A long name such as card_payment_fee may break after each underscore.
function breakable(node, name) {
  node.replaceChildren(...name.split(/(?<=_)/).flatMap((part) => [part, document.createElement("wbr")]));
  return node;
}

function say(id, text) {
  byId(id).textContent = text;
}

async function post(path, body = {}) {
  const response = await fetch(path, { method: "POST", body: JSON.stringify(body) }).catch(() => {
    throw new Error(STOPPED);
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

const ask = async (path, body) => (await post(path, body)).json();

// One step at a time: a key pressed before the next row is shown would decide a row that nobody has seen.
async function step(action) {
  if (busy) return;
  busy = true;
  try {
    say("problem", "");
    await action();
  } catch (error) {
    say("problem", error.message);
    byId("problem").scrollIntoView({ block: "nearest" });
  } finally {
    busy = false;
  }
}

function show(next) {
  card = next.card;
  say("decided", next.decided.toLocaleString("en"));
  byId("card").hidden = !card;
  byId("finished").hidden = Boolean(card);
  showStanding();
  if (!card) return;
  byId("card").dataset.number = card.number;
  say("where", [...card.where, ...(Object.keys(classes).length > 1 ? [`column ${card.label}`] : [])].join(" · "));
  byId("texts").replaceChildren(...card.texts.flatMap(([name, text]) => [
    ...(card.texts.length > 1 ? [element("div", name, "quiet")] : []),
    element("p", text, text.length > LONG_TEXT ? "long" : ""),
  ]));
  for (const kind of ["telling", "cells"]) {
    byId(kind).replaceChildren(...card[kind].map(([name, text]) => {
      const pair = element("div", "");
      pair.append(element("dt", name), element("dd", text || "–"));
      return pair;
    }));
  }
  byId("content").scrollTop = 0;
  breakable(byId("given"), card.given);
  breakable(byId("suggested"), card.suggested ?? "none");
  byId("accept").disabled = card.suggested === null;
  say("reason", card.reason);
  say("noun", card.noun);
  byId("typed").placeholder = `Type a ${card.noun}`;
  byId("moving").hidden = card.noun === "number";
  byId("similar").replaceChildren();
  findSimilar();
}

// Runs `work` once more after the run in progress, however often it is called meanwhile.
function coalesced(work) {
  let [running, wanted] = [false, false];
  return async () => {
    wanted = true;
    if (running) return;
    for (running = true; wanted;) {
      wanted = false;
      await work();
    }
    running = false;
  };
}

const findSimilar = coalesced(async () => {
  const asked = card;
  if (!asked) return;
  const items = await ask("similar", { number: asked.number }).then(
    (rows) => rows.map(({ label, text }) => {
      const item = element("li", text);
      item.prepend(element("strong", label, label === asked.given ? "given" : label === asked.suggested ? "suggested" : ""));
      return item;
    }),
    (error) => [element("li", error.message, "quiet")],
  );
  if (card === asked) byId("similar").replaceChildren(...items);
});

const showStanding = coalesced(() => ask("standing").then((standing) => {
  say("range", standing.range);
  say("advice", standing.advice);
  say("warnings", standing.warnings.join(" "));
  byId("standing").classList.toggle("settled", standing.settled);
  const [first, now] = [standing.first_bounds ?? [0, 1], standing.bounds ?? [0, 1]];
  const most = Math.min(1, 1.2 * Math.max(first[1], now[1], 0.05));
  for (const [id, [low, high]] of [["first-bounds", first], ["bounds", now]]) {
    Object.assign(byId(id).style, { left: `${100 * low / most}%`, width: `${100 * (high - low) / most}%` });
  }
}, (error) => say("problem", error.message)));

function decide(word, newLabel = null) {
  return card && step(async () => {
    const asked = card;
    const next = await ask("decide", { number: asked.number, word, new_label: newLabel });
    const done = { keep: `kept ${asked.given}`, remove: "removed", unsure: "unsure" }[word] ?? `now ${newLabel ?? asked.suggested}`;
    if (next.saved) decidedHere.push(asked.number);
    say("saved", next.saved ? `Saved ${asked.where.join(", ")}: ${done}` : "");
    if (!next.saved) say("problem", "That row was already decided in another tab or in the sheet, and that decision stands.");
    say("written", "");
    show(next);
  });
}

const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replace(/[\s_-]+/g, " ").trim();

function listClasses() {
  const typed = folded(byId("typed").value);
  const rank = (name) => (folded(name) === typed ? 0 : folded(name).startsWith(typed) ? 1 : 2);
  const names = classes[card.label].filter((name) => typed.split(" ").every((word) => folded(name).includes(word)));
  byId("classes").replaceChildren(...names.sort((a, b) => rank(a) - rank(b)).slice(0, LISTED_CLASSES).map((name, place) => (
    Object.assign(breakable(element("li", ""), name), { role: "option", id: `class-${place}`, onclick: () => choose(name) })
  )));
  highlight(byId("classes").firstChild);
}

const highlighted = () => byId("classes").querySelector("[aria-selected=true]");

function highlight(option) {
  if (!option) return;
  highlighted()?.removeAttribute("aria-selected");
  option.setAttribute("aria-selected", "true");
  option.scrollIntoView({ block: "nearest" });
  byId("typed").setAttribute("aria-activedescendant", option.id);
}

function choose(name) {
  byId("chooser").close();
  decide("relabel", name);
}

byId("typed").oninput = listClasses;
byId("typed").onkeydown = (event) => {
  const action = {
    ArrowDown: () => highlight(highlighted()?.nextSibling),
    ArrowUp: () => highlight(highlighted()?.previousSibling),
    Enter: () => (card.noun === "number" ? choose(byId("typed").value) : highlighted()?.click()),
  }[event.key];
  if (action && !event.isComposing) {
    event.preventDefault();
    action();
  }
};

for (const word of ["keep", "accept", "remove", "unsure"]) byId(word).onclick = () => decide(word);
byId("other").onclick = () => {
  if (!card || busy) return;
  byId("typed").value = "";
  byId("chooser").showModal();
  listClasses();
};
byId("undo").onclick = () => step(async () => {
  show(await ask("undo", { number: decidedHere.at(-1) }));
  decidedHere.pop();
  say("saved", "Undone. Decide this row again.");
});
byId("changes").onclick = () => step(async () => {
  say("written", "Listing the changes…");
  const sheet = await post("changes").then((response) => response.blob()).finally(() => say("written", ""));
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(sheet), download: "changes.xlsx" }).click();
});
byId("write").onclick = () => step(async () => {
  say("written", "Writing…");
  const done = await ask("write").finally(() => say("written", ""));
  const [relabelled, removed, left] = [done.relabelled, done.removed, done.left_for_review].map((n) => n.toLocaleString("en"));
  say("written", `Wrote ${done.out}: ${relabelled} relabelled, ${removed} removed, ${left} doubted and left unchanged.`);
  byId("written").scrollIntoView({ block: "nearest" });
});

document.onkeydown = (event) => {
  if (byId("chooser").open || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  // On a keyboard with another alphabet, the key's position stands in for its letter.
  const key = /^[ -~]+$/.test(event.key) ? event.key : event.code.replace("Key", "");
  const button = [...document.querySelectorAll("[data-key]")].find((own) => own.dataset.key === key.toLowerCase());
  if (button) {
    event.preventDefault();
    button.click();
  }
};
window.onfocus = showStanding;

step(async () => {
  const opening = await ask("open");
  classes = opening.classes;
  say("title", opening.title);
  byId("write").title = opening.out;
  show(opening);
});
