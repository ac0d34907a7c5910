// One picture, large: a question from the model, or a picture that she has opened.

import { button, byId, fill, keycap, make, picture, shown, soft, sureness } from "./dom.js";
import { act, call, change, goTo, open, session, undo } from "./session.js";

const REASONS = {
  suggestion: ["What is this?", "The model expects to learn most from this picture."],
  check: ["Spot check", "Drawn at random, to measure the model. Its guess is hidden."],
  doubt: ["Is this label right?", "It does not look like your other examples of its class."],
};

class Viewer {
  card = null;

  get guess() {
    return this.card?.label ?? this.card?.guesses[0]?.label;
  }

  get choose() {
    return this.card && ((name, isNew) => this.answer("label", { labels: { [this.card.key]: name }, new_class: isNew }));
  }

  accept() {
    return this.guess && this.choose(this.guess, false);
  }

  async draw(card, [title, why], buttons) {
    const image = picture(card.key, "large", card.name);
    await image.decode().catch(() => (why = "This file has changed or gone. Skip it."));
    this.card = card;
    const first = card.label ? [{ label: card.label, isHers: true }] : [];
    const choices = [...first, ...card.guesses.filter((guess) => guess.label !== card.label)];
    fill(
      byId("stage"),
      make("div.heading", {}, make("h1", {}, title), soft(why)),
      make("figure.large", {}, image, make("figcaption", {}, card.name, !card.inPile && " (not in this pile)")),
      make("div.line.end", {}, make("div.line", {}, choices.map(this.choice, this)), make("div.line", {}, buttons)),
      card.similar.length > 0 && make("div.similar", {}, soft("Your examples that are most like it"), card.similar.map(this.example, this)),
    );
  }

  choice(guess, rank) {
    const about = make("span.share", {}, guess.isHers ? "your label" : sureness(guess));
    const choose = () => act(() => this.choose(guess.label, false));
    return button(rank ? ".guess" : ".guess.primary", choose, make("b", {}, shown(guess.label)), about, !rank && keycap("Enter"));
  }

  example({ key, label }) {
    const show = () => act(() => open(new Opened(key, this.from ?? this)));
    return button(".plain", show, picture(key, "small"), make("span", {}, shown(label)));
  }
}

export class Questions extends Viewer {
  undo = undo;
  answered = new Map(); // by the number of each step, the question to ask again if it is undone

  constructor(onlyChecks) {
    super();
    this.onlyChecks = onlyChecks;
  }

  get isWaiting() {
    return !this.card;
  }

  async show(undone) {
    const card = await call("question", { only_checks: this.onlyChecks, again: this.answered.get(undone) });
    if (!card) return this.drawNothing();
    const [title, why] = REASONS[card.reason];
    const hint = session.state.classes.length ? why : "Type a name for its class, and press Enter.";
    await this.draw(card, [title, hint], [
      session.state.undo && button("", () => act(undo), "Undo ", keycap("←")),
      button("", () => act(() => this.skip()), "Skip ", keycap("→")),
    ]);
  }

  drawNothing() {
    const { read, files, pictures } = session.state;
    const end = pictures ? "You have labelled or skipped every picture." : "None of the files can be read.";
    this.card = null;
    fill(byId("stage"), make("p.empty", {}, read < files ? "Reading your pictures…" : end));
  }

  skip() {
    return this.card && this.answer("skip", { key: this.card.key });
  }

  async answer(name, body) {
    await change(name, body);
    if (session.state.undo) this.answered.set(session.state.undo.number, [this.card.key, this.card.reason]);
    await this.show();
  }
}

export class Opened extends Viewer {
  /** `from` is the view to go back to. */
  constructor(key, from) {
    super();
    Object.assign(this, { key, from });
  }

  async show() {
    const card = await call("detail", { key: this.key });
    const remove = () => act(() => this.answer("unlabel", { keys: [card.key] }));
    await this.draw(card, [card.label ? "Your label" : "Not labelled yet", "Choose a class to label it."], [
      card.label && button(".danger", remove, "Remove the label"),
      button("", () => goTo("browse", { like: card.key }), "Find similar"),
      button("", () => act(() => this.back()), "Back ", keycap("Esc")),
    ]);
  }

  async answer(name, body) {
    await change(name, body);
    await this.back();
  }

  back() {
    session.view = this.from;
    return this.from.resume ? this.from.resume() : this.from.show();
  }
}
