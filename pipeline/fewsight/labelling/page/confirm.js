// A screenful that the model takes for one class. She fixes the exceptions, and confirms the rest.

import { button, byId, count, fill, keycap, make, menu, shown, soft } from "./dom.js";
import { Grid } from "./grid.js";
import { act, call, change, session } from "./session.js";

const LEFT_OUT = "";

/** As many as fit without scrolling, so that she never confirms a picture that she has not seen. */
function room() {
  const stage = byId("stage");
  const height = parseFloat(getComputedStyle(stage).minHeight) - 130;
  return [Math.floor(stage.clientWidth / 145), Math.floor(height / 160)].map((n) => Math.max(2, Math.min(n, 8)));
}

export class Confirm extends Grid {
  name = null;
  fixes = new Map(); // by key: another class, or LEFT_OUT

  async show() {
    const names = session.state.classes.map(({ name }) => name);
    const rest = names.slice(Math.max(0, names.indexOf(this.name)));
    const [columns, rows] = (this.room = room());
    this.cards = [];
    // The first class that has any pictures, starting from the one that she chose.
    for (const name of names.length > 1 ? new Set([...rest, ...names]) : []) {
      this.name = name;
      this.cards = await call("cards", { keys: await call("screenful", { name, count: columns * rows }) });
      if (this.cards.length) break;
    }
    this.fixes.clear();
    this.selected.clear();
    this.draw();
    await Promise.allSettled([...byId("stage").querySelectorAll("img")].map((image) => image.decode()));
  }

  get isWaiting() {
    return !this.cards.length;
  }

  /** Without those that she has labelled in the large view. */
  async reload() {
    const cards = await call("cards", { keys: this.cards.map(({ key }) => key) });
    this.cards = cards.filter((card) => !card.label);
  }

  get labels() {
    const all = this.cards.map(({ key }) => [key, this.fixes.get(key) ?? this.name]);
    return all.filter(([, name]) => name !== LEFT_OUT);
  }

  draw() {
    const classes = session.state.classes.map(({ name }) => [name, shown(name)]);
    if (!this.cards.length) {
      const text = classes.length > 1 ? "No pictures are left to confirm." : "Label pictures of two classes first.";
      return fill(byId("stage"), make("p.empty", {}, text));
    }
    const switchTo = (name) => act(() => ((this.name = name), this.show()));
    const describe = ({ key }) => {
      const fix = (name) => act(() => this.fix([key], name));
      const choice = menu("Its class", [...classes, [LEFT_OUT, "Leave out"]], this.fixes.get(key) ?? this.name, fix);
      choice.classList.toggle("fixed", choice.value !== this.name);
      return choice;
    };
    const grid = this.drawCards(describe);
    const [gridTemplateColumns, gridTemplateRows] = this.room.map((n) => `repeat(${n}, minmax(0, 1fr))`);
    Object.assign(grid.style, { gridTemplateColumns, gridTemplateRows });
    grid.classList.add("screenful");
    fill(
      byId("stage"),
      make("div.heading", {}, make("h1", {}, "Are these all ", menu("Class", classes, this.name, switchTo), " ?"),
        soft("Click any that are not, and choose their class. The least sure come last.")),
      grid,
      make("div.line.end.bar", {},
        button("", () => act(() => this.skip()), this.selected.size ? "Leave these out " : "Next class ", keycap("→")),
        this.selected.size
          ? soft(`${this.selected.size} selected. Choose a class.`)
          : button(".primary", () => act(() => this.accept()), `Confirm ${count(this.labels.length, "label")} `, keycap("Enter"))),
    );
  }

  async choose(name, isNew) {
    if (isNew) await change("add_classes", { names: [name] });
    this.fix(this.selected, name);
  }

  fix(keys, name) {
    for (const key of keys) this.fixes.set(key, name);
    this.selected.clear();
    this.redraw();
  }

  async accept() {
    if (this.selected.size || !this.labels.length) return; // a selected picture is in doubt
    await change("label", { labels: Object.fromEntries(this.labels), only_new: true });
    await this.nextClass();
  }

  skip() {
    return this.selected.size ? this.fix(this.selected, LEFT_OUT) : this.nextClass();
  }

  back() {
    this.fix([], LEFT_OUT);
  }

  nextClass() {
    const names = session.state.classes.map(({ name }) => name);
    this.name = names[(names.indexOf(this.name) + 1) % names.length];
    scrollTo(0, 0);
    return this.show();
  }
}
