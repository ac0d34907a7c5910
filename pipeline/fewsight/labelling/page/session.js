// The server, and what the parts of the page share.

import { byId } from "./dom.js";

export const session = Object.assign(new EventTarget(), {
  state: null, // as the server last gave it
  view: null, // what is on the stage: it has show(), and perhaps choose(name, isNew), accept(), skip(), undo() and back()
});

const STOPPED =
  "fewsight has stopped, so nothing more is saved. Run `fewsight label` again, and open its new address.";

export async function request(address, options) {
  const response = await fetch(address, options).catch(() => null);
  if (!response || response.status === 403) throw new Error(STOPPED);
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new Error(body.error ?? "That failed. The terminal that runs fewsight says why.");
}

export async function call(name, body = {}) {
  const headers = { "Content-Type": "application/json" };
  return (await request(`api/${name}`, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

/** Gives whether anything has changed. */
export async function refresh() {
  const before = session.state;
  session.state = await call("state");
  return JSON.stringify(before) !== JSON.stringify(session.state) && session.dispatchEvent(new Event("change"));
}

/** Resolves once the change is on disk. */
export async function change(name, body) {
  byId("saved").textContent = "Saving…";
  try {
    await call(name, body);
  } catch (error) {
    byId("saved").textContent = "Not saved";
    throw error;
  }
  byId("saved").textContent = "Saved";
  await refresh();
}

export async function undo() {
  if (!session.state.undo) return;
  const { number, text } = session.state.undo;
  await change("undo", { number });
  byId("saved").textContent = `Undone: ${text}`;
  await session.view.show(number);
}

export function showError(error) {
  byId("error").textContent = error?.message ?? "";
  byId("error").hidden = !error;
}

/** One thing at a time. A key that is pressed meanwhile would answer a picture that she has not seen. */
export async function act(work) {
  if (document.body.ariaBusy === "true") return;
  document.body.ariaBusy = "true";
  showError(null);
  try {
    await work();
  } catch (error) {
    showError(error);
  } finally {
    document.body.ariaBusy = "false";
  }
}

export async function open(view) {
  session.view = view;
  await view.show();
}

export const goTo = (tab, options) => session.dispatchEvent(new CustomEvent("tab", { detail: { tab, options } }));
