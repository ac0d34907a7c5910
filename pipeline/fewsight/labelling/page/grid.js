// Many pictures at once, of which some are selected.

import { button, byId, make, picture } from "./dom.js";
import { act, open } from "./session.js";
import { Opened } from "./viewer.js";

export class Grid {
  cards = [];
  selected = new Set();
  last = 0; // where a selection with Shift starts

  /** `describe` gives what stands under a card's picture. */
  drawCards(describe) {
    const items = this.cards.map((card, n) => {
      const select = button(".plain.pick", (event) => this.toggle(n, event.shiftKey), picture(card.key, "small", card.name));
      const enlarge = button(".enlarge", () => act(() => this.enlarge(card)), "⤢");
      Object.assign(select, { title: card.name, ariaPressed: this.selected.has(card.key) });
      Object.assign(enlarge, { title: "See it large", ariaLabel: `See ${card.name} large` });
      return make("li", {}, select, enlarge, describe(card));
    });
    return make("ul.grid", {}, items);
  }

  toggle(n, isRange) {
    const wanted = !this.selected.has(this.cards[n].key);
    const [start, end] = isRange ? [Math.min(n, this.last), Math.max(n, this.last)] : [n, n];
    for (const { key } of this.cards.slice(start, end + 1)) this.selected[wanted ? "add" : "delete"](key);
    this.last = n;
    act(() => this.redraw());
  }

  /** Keeps the keyboard's place. */
  redraw() {
    const controls = () => [...byId("stage").querySelectorAll(".grid :is(button, select)")];
    const place = controls().findIndex((control) => control.matches(":focus-visible"));
    this.draw();
    controls()[place]?.focus();
  }

  enlarge(card) {
    this.scroll = scrollY;
    return open(new Opened(card.key, this));
  }

  async resume() {
    await this.reload();
    this.draw();
    scrollTo(0, this.scroll);
  }
}
