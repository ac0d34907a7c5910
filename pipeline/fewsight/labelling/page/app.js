// The tabs, the keyboard, and keeping up with the server.

import { Browse } from "./browse.js";
import { chooseByKey, drawClasses } from "./classes.js";
import { Confirm } from "./confirm.js";
import { byId, count } from "./dom.js";
import "./export.js";
import { drawQuality } from "./quality.js";
import { act, goTo, open, refresh, session, showError, undo } from "./session.js";
import { Questions } from "./viewer.js";

const VIEWS = {
  label: () => new Questions(false),
  confirm: () => new Confirm(),
  check: () => new Questions(true),
  browse: (filter) => new Browse(filter),
};
const tabs = [...document.querySelectorAll("[data-tab]")];

for (const tab of tabs) tab.onclick = () => goTo(tab.dataset.tab);

session.addEventListener("tab", ({ detail }) =>
  act(async () => {
    for (const tab of tabs) tab.ariaCurrent = tab.dataset.tab === detail.tab;
    await open(VIEWS[detail.tab](detail.options));
  }),
);

session.addEventListener("change", () => {
  const { pile, labelled, pictures, read, files, undo } = session.state;
  const reading = read < files ? ` · read ${read.toLocaleString("en")} of ${count(files, "file")}` : "";
  document.title = `${pile} · fewsight`;
  byId("pile").textContent = pile;
  byId("progress").textContent = `${labelled.toLocaleString("en")} of ${pictures.toLocaleString("en")} labelled${reading}`;
  Object.assign(byId("undo"), { disabled: !undo, title: undo?.text ?? "" });
  drawClasses();
  drawQuality();
});

byId("undo").onclick = () => act(undo);

// A button that was clicked keeps no focus, or Enter would press it again.
document.addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (target.closest("input, select, dialog") || event.altKey || !session.view) return;
  const isPressing = key === "Enter" && target.closest("button:not(.pick), summary");
  const modified = event.ctrlKey || event.metaKey;
  const { view } = session;
  const keys = { Enter: () => view.accept?.(), ArrowRight: () => view.skip?.(), ArrowLeft: () => view.undo?.(), Escape: () => view.back?.() };
  const work = modified ? key === "z" && undo : keys[key];
  if (work && !isPressing) {
    event.preventDefault();
    if (!event.repeat) act(work); // a key that is held down must not answer for her
  } else if (!modified && /^\d$/.test(key)) {
    if (!event.repeat) chooseByKey(key);
  } else if (!modified && /^\S$/u.test(key)) {
    byId("name").focus(); // and the letter lands there
  }
});

async function keepUp() {
  if (!document.hidden && document.body.ariaBusy !== "true") {
    await refresh().then((isNews) => isNews && session.view.isWaiting && act(() => session.view.show()), showError);
  }
  setTimeout(keepUp, session.view.isWaiting ? 400 : 1500);
}

await refresh().catch(showError);
goTo("label");
setTimeout(keepUp, 400);
