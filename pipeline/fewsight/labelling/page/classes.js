// The list of classes. It labels whatever is on the stage, and its box finds or adds a class.

import { NONE, button, byId, count, fill, keycap, make, picture, shown } from "./dom.js";
import { act, change, goTo, session } from "./session.js";

const box = byId("name");
const dialog = byId("class-dialog");
let marked = 0; // the row that Enter takes
let drawn = "";

/** Those that match what she has typed, and then a new class of that name. */
function rows() {
  const typed = box.value.normalize().trim();
  const real = session.state.classes.filter(({ name }) => name !== NONE);
  const none = session.state.classes.find(({ name }) => name === NONE) ?? { name: NONE, count: 0, isNew: true };
  const all = real.map((known, n) => ({ ...known, key: n < 9 && `${n + 1}` }));
  if (real.length || !none.isNew) all.push({ ...none, key: "0" });
  if (!typed) return all;
  const place = ({ name }) => shown(name).toLowerCase().indexOf(typed.toLowerCase());
  const matches = all.filter((row) => place(row) >= 0 && (row.name !== NONE || place(row) === 0));
  const isExact = ({ name }) => shown(name).toLowerCase() === typed.toLowerCase();
  matches.sort((a, b) => (b.name === typed) - (a.name === typed) || isExact(b) - isExact(a) || place(a) - place(b));
  if (matches.some(isExact)) return matches;
  // "ripe" is more likely a new class than a way to find "unripe".
  const at = matches.filter((row) => place(row) === 0).length;
  return matches.toSpliced(at, 0, { name: typed, isNew: true, isTyped: true });
}

export function drawClasses() {
  const before = drawn;
  drawn = JSON.stringify([rows(), box.value, marked]);
  if (drawn === before) return; // new buttons would lose a click that has begun
  const items = rows().map((row, n) => {
    const sample = row.example ? picture(row.example, "small") : make("span.blank", {}, row.isTyped && "+");
    const name = make("span.name", { title: shown(row.name) }, row.isTyped ? `New class “${row.name}”` : shown(row.name));
    const tally = !row.isTyped && make("span.soft", { title: count(row.count, "example") }, `${row.count}`);
    const choice = button(".class", () => choose(row), sample, name, tally, row.key && keycap(row.key));
    choice.classList.toggle("marked", box.value.trim() !== "" && n === marked);
    const more = !row.isNew && make("button.plain.more", { ariaLabel: `Edit ${shown(row.name)}`, onclick: () => edit(row) }, "⋯");
    return make("li", {}, choice, more || make("span.more", {}));
  });
  fill(byId("class-list"), items);
}

export function chooseByKey(key) {
  const row = rows().find((row) => row.key === key);
  if (row && session.view.choose) choose(row);
}

function choose({ name, isNew = false }, { onlyAdd = false } = {}) {
  const { view } = session;
  if (!view.choose && !isNew) return goTo("browse", { label: name });
  return act(async () => {
    if (view.choose && !onlyAdd) await view.choose(name, isNew);
    else await change("add_classes", { names: [name] });
    box.value = "";
    drawClasses();
    if (onlyAdd) await (view.resume ? view.redraw() : view.show());
    else box.blur();
  });
}

box.oninput = () => {
  marked = 0;
  drawClasses();
};

box.onkeydown = (event) => {
  if (event.isComposing) return;
  const all = rows();
  const step = { ArrowDown: 1, ArrowUp: all.length - 1 }[event.key];
  if (step) marked = (marked + step) % all.length;
  else if (event.key === "Enter" && box.value.trim()) choose(all[marked], { onlyAdd: event.shiftKey });
  else if (event.key === "Escape") (box.value = ""), box.blur();
  else return;
  event.preventDefault();
  drawClasses();
};

function edit({ name, count: examples }) {
  const apply = (call, body) => (event) => {
    event.preventDefault();
    dialog.close();
    act(async () => {
      await change(call, { name, ...body() });
      await session.view.show();
    });
  };
  const others = session.state.classes.filter((other) => other.name !== name);
  byId("class-title").textContent = `${shown(name)}: ${count(examples, "example")}`;
  byId("new-name").value = name;
  fill(byId("merge-into"), others.map((other) => make("option", { value: other.name }, shown(other.name))));
  byId("merge").hidden = !others.length;
  byId("rename").onsubmit = apply("rename_class", () => ({ to: byId("new-name").value }));
  byId("merge").onsubmit = apply("rename_class", () => ({ to: byId("merge-into").value, merge: true }));
  byId("delete-class").onclick = apply("delete_class", () => ({}));
  byId("show-class").onclick = () => (dialog.close(), goTo("browse", { label: name, show: "labelled" }));
  dialog.showModal();
}
