// Building the page. Text is always added as text, so no name can become markup.

export const byId = (id) => document.getElementById(id);

/** An element such as "p.soft", with properties and children. Empty children are left out. */
export function make(kind, properties, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat().filter(Boolean));
  return element;
}

export const soft = (text) => make("p.soft", {}, text);
export const button = (kind, onclick, ...children) => make(`button${kind}`, { onclick }, ...children);
export const keycap = (text) => make("kbd", {}, text);
export const picture = (key, size, alt = "") => make("img", { src: `pictures/${key}/${size}`, alt });

export function menu(name, options, value, onchange) {
  const choices = options.map(([value, text]) => make("option", { value }, text));
  const select = make("select", { ariaLabel: name, onchange: () => onchange(select.value) }, choices);
  select.value = value;
  return select;
}

export const NONE = "_none";
export const shown = (name) => (name === NONE ? "None of these" : name);
export const percent = (share) => `${Math.round(100 * share)}%`;
export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
export function sureness({ probability }) {
  if (probability === null) return "unfamiliar";
  return probability > 0.99 ? ">99%" : percent(probability);
}
