// The whole pile, filtered and searched.

import { button, byId, count, fill, make, menu, picture, shown, soft, sureness } from "./dom.js";
import { Grid } from "./grid.js";
import { act, call, change, session } from "./session.js";

const PAGE = 48;
const SHOW = [["all", "All pictures"], ["unlabelled", "Not labelled"], ["labelled", "Labelled by you"],
  ["doubtful", "Labels that look wrong"], ["skipped", "Skipped"]];
const ORDER = [["name", "By name"], ["least sure", "Least sure first"], ["most sure", "Surest first"],
  ["least familiar", "Strangest first"]];

export class Browse extends Grid {
  constructor(filter) {
    super();
    this.filter = { show: "all", label: "", order: "name", search: "", like: "", ...filter };
  }

  async show() {
    if (!session.state.classes.some(({ name }) => name === this.filter.label)) this.filter.label = "";
    this.keys = await call("browse", this.filter);
    await this.turnTo(0);
  }

  async turnTo(start) {
    this.start = start;
    this.selected.clear();
    await this.reload();
    this.draw();
    scrollTo(0, 0);
  }

  async reload() {
    this.cards = await call("cards", { keys: this.keys.slice(this.start, this.start + PAGE) });
  }

  draw() {
    const { start, keys, selected } = this;
    const turn = (text, to) => make("button", { disabled: to < 0 || to >= keys.length, onclick: () => act(() => this.turnTo(to)) }, text);
    const remove = () => act(() => this.answer("unlabel", { keys: [...selected] }));
    const hasLabels = this.cards.some((card) => card.label && selected.has(card.key));
    fill(
      byId("stage"),
      this.drawFilter(),
      this.drawCards(describe),
      !keys.length && make("p.empty", {}, "No pictures match."),
      make("div.line.end.bar", {},
        make("div.line", {}, turn("Previous", start - PAGE), turn("Next", start + PAGE),
          keys.length > 0 && soft(`${start + 1} to ${start + this.cards.length} of ${count(keys.length, "picture")}`)),
        make("div.line", {},
          soft(selected.size ? `${selected.size} selected. Choose a class.` : "Click pictures to label them."),
          hasLabels && button(".danger", remove, "Remove labels"))),
    );
  }

  drawFilter() {
    const { filter } = this;
    const set = (changes) => act(() => (Object.assign(filter, changes), this.show()));
    const classes = [["", "Any class"], ...session.state.classes.map(({ name }) => [name, shown(name)])];
    const search = make("input", { type: "search", value: filter.search, ariaLabel: "Search", placeholder: "A file name, or what it shows" });
    const onsubmit = (event) => (event.preventDefault(), set({ search: search.value, like: "" }));
    return make("form.line.filter", { onsubmit },
      search,
      menu("Show", SHOW, filter.show, (show) => set({ show })),
      menu("Class", classes, filter.label, (label) => set({ label })),
      filter.like
        ? make("button.like", { type: "button", onclick: () => set({ like: "" }) }, "Like", picture(filter.like, "small"), "✕")
        : menu("Order", ORDER, filter.order, (order) => set({ order, search: "" })));
  }

  get choose() {
    const labels = (name) => Object.fromEntries([...this.selected].map((key) => [key, name]));
    return this.selected.size > 0 && ((name, isNew) => this.answer("label", { labels: labels(name), new_class: isNew }));
  }

  async answer(name, body) {
    await change(name, body);
    await this.reload();
    this.back();
  }

  back() {
    this.selected.clear();
    this.redraw();
  }
}

function describe({ label, guesses: [guess] }) {
  if (label) return make("p.hers", { title: "You gave this label" }, `✓ ${shown(label)}`);
  return make("p.soft", { title: "The model's guess" }, guess ? `${shown(guess.label)}? ${sureness(guess)}` : "–");
}
