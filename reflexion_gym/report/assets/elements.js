"use strict";
// Text from models and tasks reaches the page through `element` only, and so only as text.

const CELLS = {
  S: ["✓", "solved"],
  F: ["✕", "failed"],
  P: ["!", "false pass"],
  N: ["~", "false fail"],
  E: ["?", "error"],
  O: ["–", "past the limit, not counted"],
};

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

function button(onClick, ...children) {
  const node = element("button", "", ...children);
  node.type = "button";
  node.addEventListener("click", onClick);
  return node;
}

function cell(letter, title = CELLS[letter][1]) {
  return Object.assign(element("span", `cell ${letter}`, CELLS[letter][0]), { title });
}

function cells(letters) {
  const labels = [...letters].map((letter, index) => `trial ${index + 1}: ${CELLS[letter][1]}`);
  const group = element("span", "", ...[...letters].map((letter, index) => cell(letter, labels[index])));
  group.setAttribute("role", "img");
  group.setAttribute("aria-label", labels.join(", ") || "not run yet");
  return group;
}

function press(buttons, chosen) {
  for (const each of buttons) each.setAttribute("aria-pressed", each === chosen);
}
